"""Runs every experiment, and writes one page with every claim of both papers and its verdict."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.launching import Suite
from icljax.launching.ledger import findings


def get_config(preset: str = "small") -> ConfigDict:
    """`--config.data=FOLDER` adds the images, and `--config.configs=a,b` picks some."""
    choose_preset(preset, **dict.fromkeys(("smoke", "small", "medium", "paper")))
    config = node(Suite, preset=preset)
    if preset == "medium":  # The replication study leaves out what neither paper claims.
        tested = {finding.config for finding in findings()}
        config.configs = tuple(name for name in config.configs if name in tested)
    return config
