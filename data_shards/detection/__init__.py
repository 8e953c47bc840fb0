"""Photos with boxes round their objects, in the VOC or COCO layout."""
