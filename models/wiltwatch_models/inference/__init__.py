"""Tiled detection and segmentation, and the engines that run the networks."""
