"""Which algorithm a model runs, and when in training it appears."""
