"""Reads and validates the sweep file, and resolves it into each configuration's settings."""
