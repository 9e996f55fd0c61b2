"""GPT-2, Hyena, Mamba and a hybrid: "Probing In-Context Learning", Figures 6 and 7."""

from ml_collections import ConfigDict

from icljax import node
from icljax.configs._study import study, with_ladder
from icljax.experiments import Architectures

SOURCE = "Probing In-Context Learning"
PLACE = 7  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    return with_ladder(node(Architectures, **study(preset)), preset)
