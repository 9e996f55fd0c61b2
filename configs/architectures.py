"""GPT-2, Hyena, Mamba and a hybrid: "Probing In-Context Learning", Figures 6 and 7."""

from icljax.configs._study import study
from ml_collections import ConfigDict

from icljax import node
from icljax.experiments import Architectures


def get_config(preset: str = "small") -> ConfigDict:
    """`smoke` proves the path, `small` suits two CPU cores, and `paper` needs an accelerator."""
    return node(Architectures, **study(preset))
