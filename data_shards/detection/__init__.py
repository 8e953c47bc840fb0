"""Reads object detection datasets in the VOC or COCO layout."""
