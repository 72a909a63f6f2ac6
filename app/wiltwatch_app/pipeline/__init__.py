"""The database records of image processing: runs, sidecar records and their tasks."""
