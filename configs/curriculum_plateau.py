"""Curricula on linear regression in more dimensions, where plain training has a longer plateau."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.configs.curriculum import arms, fields
from icljax.experiments import Curricula
from icljax.tasks import Linear

SOURCE = "Wu et al. 2025; Probing In-Context Learning"
PLACE = 6.25  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """Each preset trains for as many steps as that of curriculum.py."""
    dim = choose_preset(preset, smoke=4, small=14, medium=14, paper=40)
    changes: dict[str, object] = {"task": node(Linear, dim=dim, points=2 * dim + 1)}
    if preset in ("small", "medium"):  # There are more stages, so each is shorter.
        changes["arms"] = arms(3, 150, 30)
    config = node(Curricula, **fields(preset) | changes)
    if preset == "small":  # Its rate is not tuned, and a higher one prolongs the plateau.
        config.train.learning_rate = 0.00233
    if preset == "medium":
        config.seeds = 4
        config.model.width = 48  # It grows with the dimension.
    return config
