"""Metrics of a model on a labeled dataset, and the HTML report."""
