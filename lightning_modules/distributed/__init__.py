"""Runs one job on several ranks."""
