"""Answers computed from the record alone."""
