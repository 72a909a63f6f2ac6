"""The web pages. They contain no business logic: their scripts call the public API."""
