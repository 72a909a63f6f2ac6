"""Task handlers, and the two task execution modes: embedded and Celery."""
