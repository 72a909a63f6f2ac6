"""Exports: tree lists for GIS software and field crews, and labels for training."""
