"""Layers that several dehazers share."""
