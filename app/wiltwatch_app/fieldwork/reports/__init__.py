"""The survey report: its figures, its map and its submitted copies. `wiltwatch_web.reports` renders it."""
