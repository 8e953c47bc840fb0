"""Choosing, checking and using a CPU or GPU."""
