"""Retraining on verdicts, comparison with the active model, and model activation."""
