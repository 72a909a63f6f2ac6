"""Stored models, their files, and the active model."""
