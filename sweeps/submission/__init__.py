"""Sending a sweep to a cluster, and finding it there again."""
