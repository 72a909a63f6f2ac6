"""Submissions: storage, intake, surveys and the task queue."""
