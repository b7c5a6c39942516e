"""Studies built on the training loop."""
