"""GPT-2, Hyena and Mamba, as in "Probing In-Context Learning"; a hybrid, and Gated DeltaNet."""

from ml_collections import ConfigDict

from icljax import node
from icljax.configs._study import main_study
from icljax.experiments import Architectures, Design
from icljax.models import GatedDeltaNet

SOURCE = "Probing In-Context Learning"
PLACE = 7  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    fields = main_study(preset)
    if preset in ("small", "paper"):  # `medium` replicates the paper, and nothing more.
        like = fields["architectures"][0]
        shared = {name: like[name] for name in ("layers", "heads", "encoding", "initializer")}
        ours = {"mixers": (node(GatedDeltaNet),), "learned_positions": False, "beyond_paper": True}
        fields["architectures"] += (node(Design, name="gated_deltanet", **ours, **shared),)
    return node(Architectures, **fields)
