"""Scores a dehazer by what a pretrained object detector finds in its output."""

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_CONFIDENCE = 0.5
