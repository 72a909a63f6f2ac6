"""Times every feature at a typical size and at ten times that size."""
