"""ICL against MatchNet, ProtoNet, CNP and Bayes, one type at a time: Wu et al. 2025, Figure 2."""

from ml_collections import ConfigDict

from icljax import node
from icljax.configs._classifiers import fields
from icljax.experiments import SingleType

SOURCE = "Wu et al. 2025"
PLACE = 2  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    config = node(SingleType, **fields(preset))
    if preset == "medium":
        config.seeds = 3
    return config
