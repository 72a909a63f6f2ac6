"""Entry points: the command line, the ground-station client and the application factory."""
