"""Thin routers and their shared infrastructure: authentication, errors and pagination."""
