"""Curricula on ReLU networks, by how fast prompts grow: "Probing In-Context Learning", 6.4."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.configs.curriculum import fields
from icljax.experiments import Arm, Curricula
from icljax.runs import RateSearch
from icljax.tasks import ReluNetwork
from icljax.training import Curriculum

SOURCE = "Probing In-Context Learning"
PLACE = 6.5  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """Prompts have 2d + 1 or 5d + 1 points at d dimensions. Both arms end at the longer size."""
    dim, first, stage_steps = choose_preset(
        preset, smoke=(2, 1, 4), small=(5, 2, 100), medium=(5, 2, 150), paper=(20, 5, 2000)
    )

    def arm(name: str, points: int) -> ConfigDict:
        growth = {"first_points": points * first + 1, "points_a_stage": points}
        curriculum = node(Curriculum, first_dims=first, stage_steps=stage_steps, **growth)
        return node(Arm, name=name, curriculum=curriculum)

    changes: dict[str, object] = {
        "task": node(ReluNetwork, dim=dim, points=5 * dim + 1),
        "arms": (arm("two_a_dimension", 2), arm("five_a_dimension", 5)),
    }
    if preset == "medium":  # These prompts are longer, so there are fewer and shorter runs.
        changes |= {"seeds": 4, "rate_search": node(RateSearch, share=0.5)}
    return node(
        Curricula, better="five_a_dimension", worse="two_a_dimension", **fields(preset) | changes
    )
