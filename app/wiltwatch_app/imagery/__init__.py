"""Image decoding, georeferencing, inference, and derived images such as crops and tiles."""
