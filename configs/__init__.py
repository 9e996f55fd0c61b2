"""One file for each experiment. `get_config(preset)` gives its config."""
