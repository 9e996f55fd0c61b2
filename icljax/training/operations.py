from icljax.training.costs import training_operations  # noqa: F401  # SHIM
