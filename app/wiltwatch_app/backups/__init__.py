"""Backup and restore. A backup has the layout of a SQLite data directory, whichever the source database."""
