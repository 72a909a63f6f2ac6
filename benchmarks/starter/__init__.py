"""The data preparation behind the starter model, whose commands are in the model card."""
