"""Judging a dehazer by what a pretrained object detector finds in its output."""
