"""M²-ICL's lead over adapted ICL, by the length of meta-training."""

from ml_collections import ConfigDict

from icljax import choose_preset, sweep
from icljax.configs.m2icl import one_setting

SOURCE = "Wu et al. 2025"
PLACE = 4.25  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """At every length, ICL has the same compute as M²-ICL, and both have their own search."""
    steps = choose_preset(
        preset,
        smoke=(5, 10),
        small=(150, 600),
        medium=(150, 600, 2400),
        paper=(6250, 25_000, 100_000),
    )
    config = one_setting(preset)
    if preset == "medium":
        config.update(first_seed=100, seeds=8)
    return sweep(config, {"train.steps": steps})
