"""ICL against MatchNet, ProtoNet, CNP and Bayes, one type at a time: Wu et al. 2025, Figure 2."""

from icljax.configs._contest import fields
from ml_collections import ConfigDict

from icljax import node
from icljax.experiments import SingleType


def get_config(preset: str = "small") -> ConfigDict:
    """`smoke` proves the path, `small` suits two CPU cores, and `paper` needs an accelerator."""
    return node(SingleType, **fields(preset))
