"""Mamba against GPT-2 on five more dynamical systems: "Probing In-Context Learning", Figure 7."""

from ml_collections import ConfigDict

from icljax import node
from icljax.configs._study import SYSTEMS, nonlinear, study
from icljax.experiments import Architectures

SOURCE = "Probing In-Context Learning"
PLACE = 8.5  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """Its GPT-2 models are those of function_families.py."""
    fields = study(preset)
    rivals = [design for design in fields["architectures"] if design.name in ("gpt2", "mamba")]
    rivals[0].fused = False
    names = ["lorenz"] if preset == "smoke" else [n for n in SYSTEMS if n != "polynomial"]
    problems = tuple(nonlinear(preset, name, SYSTEMS[name]) for name in names)
    fields |= {"architectures": tuple(rivals), "problems": problems}
    return node(Architectures, main_claims=(), **fields)
