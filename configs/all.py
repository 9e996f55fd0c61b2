"""Runs every experiment, and writes one page with every claim of both papers and its verdict."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Suite


def get_config(preset: str = "small") -> ConfigDict:
    """`--config.data=FOLDER` adds the images, and `--config.configs=a,b` picks some."""
    return node(Suite, preset=choose_preset(preset, smoke="smoke", small="small", paper="paper"))
