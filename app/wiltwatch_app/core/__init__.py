"""Settings, errors, enums and file primitives. Imports nothing else from the application."""
