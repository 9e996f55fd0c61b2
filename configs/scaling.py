"""The models of architectures.py at three sizes, with a power law for each one's error."""

from ml_collections import ConfigDict

from icljax import choose_preset, node, sweep
from icljax.configs._study import main_study
from icljax.experiments import Architectures

SOURCE = "Probing In-Context Learning"
PLACE = 7.5  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    sizes = choose_preset(
        preset,
        smoke=(3500, 8000),
        small=(20_000, 58_000),
        medium=(14_120, 42_000, 117_000),  # At these, every architecture has three layers.
        paper=(1_200_000, 3_400_000, 9_500_000),
    )
    fields = main_study(preset) | {"main_claims": ("larger_is_better",)}
    if preset == "medium":
        fields["seeds"] = 4
    return sweep(node(Architectures, **fields), {"parameters": sizes})
