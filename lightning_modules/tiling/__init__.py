"""Running a network in tiles when an image does not fit in memory."""
