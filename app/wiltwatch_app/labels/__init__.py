"""Label export as Pascal VOC, and label import from VOC and YOLO."""
