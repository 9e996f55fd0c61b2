"""The models of architectures.py on shifted prompts: "Probing In-Context Learning", appendix B."""

from ml_collections import ConfigDict

from icljax import node
from icljax.configs._study import main_study
from icljax.experiments import Shifts
from icljax.tasks import RepeatedQuery, ScaleInputs

SOURCE = "Probing In-Context Learning"
PLACE = 9  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    fields = main_study(preset)
    if preset == "smoke":
        fields["architectures"] = fields["architectures"][1:]
        fields["shifts"] = (node(ScaleInputs), node(RepeatedQuery))
    if preset == "small":
        fields["test_prompts"] = 128
    if preset == "medium":
        fields.update(seeds=4, test_prompts=256)
    return node(Shifts, **fields)
