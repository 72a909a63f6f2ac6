"""Networks, training, evaluation, the VOC format and tiled inference. No database, no HTTP."""
