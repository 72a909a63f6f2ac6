"""Types, box arithmetic, model cards and errors that the other packages share. Never imports torch."""
