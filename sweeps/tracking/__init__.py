"""Mirrors of the record."""
