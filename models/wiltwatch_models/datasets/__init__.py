"""Readers for Pascal VOC and YOLO labels from annotation tools, in a directory or a zip."""
