"""Files derived from originals: pyramids, crops and map tiles."""
