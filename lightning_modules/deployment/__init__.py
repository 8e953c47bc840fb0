"""Putting a trained dehazer to work: on images of any size, or outside PyTorch."""
