"""The models of "Probing In-Context Learning". Its configs share these, and so share the store."""

from typing import Any

from ml_collections import ConfigDict

from icljax import Task, choose_preset, node
from icljax.experiments import Design, Problem
from icljax.models import Attention, Hyena, Mamba
from icljax.runs import RateSearch
from icljax.tasks import (
    Duffing,
    GaussianKernel,
    Linear,
    LogisticMap,
    Lorenz,
    PolynomialMap,
    TanhMap,
    VanDerPol,
)
from icljax.training import Curriculum, Plain, Train

Fields = dict[str, Any]

SYSTEMS: dict[str, type[Task]] = {
    "polynomial": PolynomialMap,
    "tanh": TanhMap,
    "logistic": LogisticMap,
    "duffing": Duffing,
    "van_der_pol": VanDerPol,
    "lorenz": Lorenz,
}
# At the authors' settings, a filter forgets within a few tokens of these short prompts.
SHORT_HYENA = {"filter_width": 16, "frequency": 1.0, "slowest": 10.0, "fastest": 1.0}
_MEDIUM_POINTS = 16  # The same for all its tasks, whose errors are compared.


def study(preset: str) -> Fields:
    """The fields of a `Study`."""
    return choose_preset(preset, smoke=_smoke, small=_small, medium=_medium, paper=_paper)()


def plain_gpt2(preset: str) -> ConfigDict:
    """A preset's GPT-2, with no fused twin."""
    gpt2: ConfigDict = study(preset)["architectures"][0]
    gpt2.update(fused=False, mixers=(node(Attention, backend="xla"),))
    return gpt2


def main_study(preset: str) -> Fields:
    """The fields of architectures.py, scaling.py and shifts.py. Its `medium` has d = 10."""
    if preset != "medium":
        return study(preset)
    # Prompts that also grow leave a small GPT-2 unable to use its later examples.
    growth = node(Curriculum, first_dims=2, first_points=None, stage_steps=120)
    problems = _problems(preset, node(Linear, weights="unit"))
    for problem in problems:
        problem.task.update(dim=10, points=31)
        problem.objective = node(Plain, curriculum=growth)
    fields: Fields = _medium() | {"problems": problems, "parameters": 42_000}
    fields["train"].update(steps=5000, learning_rate=0.005, weight_decay=0.1)
    fields["rate_search"].update(factor=2.5, share=0.4)
    return fields | {"first_seed": 100, "seeds": 20, "group_size": 64}


def nonlinear(preset: str, name: str, task: type[Task], **fields: Any) -> ConfigDict:
    """A kernel or dynamics problem, at a preset's size."""
    # Doubled inputs shrink the kernel task's targets, as in the paper, only from d = 10.
    kernel = issubclass(task, GaussianKernel)
    medium = (10 if kernel else 3, _MEDIUM_POINTS)
    dim, points = choose_preset(preset, smoke=(2, 6), small=(6, 21), medium=medium, paper=(20, 101))
    problem = node(Problem, name=name, task=node(task, dim=dim, points=points, **fields))
    if preset == "medium" and kernel:  # Without this, GPT-2 only learns the examples' mean label.
        growth = node(Curriculum, first_dims=2, first_points=None, stage_steps=150)
        problem.objective = node(Plain, curriculum=growth)
    if preset == "paper":
        problem.objective = _paper_objective(first_points=26, points_a_stage=5)
        if not kernel:
            problem.update(steps=100_000, warmup=0.03, patience=10)
    return problem


def _problems(preset: str, linear: ConfigDict, **its_fields: Any) -> tuple[ConfigDict, ...]:
    return (
        node(Problem, name="linear", task=linear, **its_fields),
        nonlinear(preset, "kernel", GaussianKernel),
        nonlinear(preset, "dynamics", PolynomialMap),
        nonlinear(preset, "dynamics_independent", PolynomialMap, inputs="uniform"),
    )


def designs(
    layers: tuple[int, ...], hyena: Fields, mamba: Fields, **shared: Any
) -> tuple[ConfigDict, ...]:
    """GPT-2, Hyena, Mamba and their hybrid, with these numbers of layers."""
    unplaced = {"learned_positions": False, **shared}
    hybrid = (node(Mamba, **mamba), node(Attention))
    return (
        node(Design, name="gpt2", layers=layers[0], fused=True, **shared),
        node(Design, name="hyena", layers=layers[1], mixers=(node(Hyena, **hyena),), **unplaced),
        node(Design, name="mamba", layers=layers[2], mixers=hybrid[:1], **unplaced),
        node(Design, name="hybrid", layers=layers[3], mixers=hybrid, **unplaced),
    )


def _smoke() -> Fields:
    return {
        "architectures": designs((1, 1, 1, 2), {"filter_width": 4}, {"state": 2}, heads=1)[::2],
        "problems": (nonlinear("smoke", "dynamics", PolynomialMap, inputs="uniform"),),
        "parameters": 3500,
        "train": node(Train, steps=20, batch_size=8, optimizer="adam", log_every=10),
        "test_prompts": 32,
    }


def _small() -> Fields:
    task = node(Linear, dim=5, points=11, weights="unit")
    batch = {"batch_size": 32, "microbatch": 16}
    return {
        "seeds": 3,
        "architectures": designs((3, 4, 3, 4), SHORT_HYENA, {"state": 8}, heads=2),
        "problems": _problems("small", task, steps=4000, batch_size=64, microbatch=32),
        "parameters": 58_000,
        "train": node(Train, steps=1500, learning_rate=0.007, checkpoint_every=2000, **batch),
    }


def _medium() -> Fields:
    task = node(Linear, dim=3, points=_MEDIUM_POINTS, weights="unit")
    rivals = designs((3, 3, 3, 4), SHORT_HYENA, {"state": 8}, heads=2, encoding="interleaved")
    rivals[0].fused = False  # Without a GPU it would only repeat the baseline.
    return {
        "seeds": 4,
        "rate_search": node(RateSearch, share=0.5),
        "architectures": rivals[:3],
        "problems": _problems("medium", task),
        "parameters": 26_000,
        "train": node(Train, steps=4000, batch_size=32, learning_rate=0.015, checkpoint_every=2000),
    }


def _paper_objective(**curriculum: int) -> ConfigDict:
    return node(Plain, pool=10_000, curriculum=node(Curriculum, **curriculum))


def _paper() -> Fields:
    task = node(Linear, dim=20, points=41, weights="unit")
    adam = {"optimizer": "adam", "learning_rate": 1e-4, "warmup": 0.06, "clip": 0.0}
    every = {"log_every": 100, "validate_every": 1000, "checkpoint_every": 5000}
    return {
        "seeds": 3,
        "architectures": designs(
            (12, 12, 24, 16), {}, {}, heads=8, encoding="interleaved", initializer="gpt2"
        ),
        "problems": _problems("paper", task, objective=_paper_objective()),
        "parameters": 9_500_000,
        "train": node(Train, steps=50_000, **adam, **every),
    }
