"""Scoring a dehazer on whole images."""
