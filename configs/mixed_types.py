"""ICL on mixed types, an unseen type and shifted inputs: Wu et al. 2025, Figures 4 to 6."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.configs._classifiers import fields
from icljax.experiments import MixedTypes

SOURCE = "Wu et al. 2025"
PLACE = 3  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    shifts = choose_preset(
        preset,
        smoke={"deviations": (1.0, 5.0), "shift_prompts": 16},
        small={},
        medium={"deviations": (1.0, 3.0, 5.0)},
        paper={"shift_prompts": 4096},
    )
    config = node(MixedTypes, **fields(preset), **shifts)
    if preset in ("small", "medium"):  # Telling the types apart takes longer than learning one.
        config.train.steps = 25_000 if preset == "small" else 15_000
    return config
