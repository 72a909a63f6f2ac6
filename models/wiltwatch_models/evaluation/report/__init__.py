"""An evaluation report as one self-contained HTML file."""
