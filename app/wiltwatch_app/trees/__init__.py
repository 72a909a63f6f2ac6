"""Tree creation from detections, linking across images, and merging, splitting and comparison.

Every change to a tree's set of views, and every verdict, is made while the survey lock is held.
"""
