"""Saving and loading weights, without running code from the file."""
