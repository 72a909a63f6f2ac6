"""Reviewed trees as a Pascal VOC data set."""
