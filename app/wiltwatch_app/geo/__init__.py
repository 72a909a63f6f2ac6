"""Georeferencing: transformations between image pixels and ground coordinates."""
