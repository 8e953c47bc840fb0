"""Sharing one job among several ranks."""
