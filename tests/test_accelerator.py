"""What an accelerator would get, checked on a CPU that states the memory of one."""

from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import icljax
from icljax.images import domains
from icljax.images.resnet import FEATURES
from icljax.launching import read_config
from icljax.launching.collection import leaves
from icljax.launching.sweeps import build_experiment
from icljax.learners import InContext
from icljax.models import Attention
from icljax.runs.memory import check_memory
from icljax.runtime import limits, programs
from icljax.tasks import Linear, Lorenz, RepeatedQuery, Shifted
from icljax.training import MetaMAML, Plain, Train
from icljax.training.memory import step_bytes
from icljax.training.sharding import _allows_forward_mode
from icljax.training.trainer import Trainer

CONFIGS = Path(__file__).parents[1] / "configs"
KEY = jax.random.key(0)
T4 = int(0.75 * 16e9)  # JAX takes three quarters of a GPU.


@pytest.fixture
def memory(monkeypatch):
    return lambda size: monkeypatch.setattr(limits, "_statistics", lambda: {"bytes_limit": size})


@pytest.mark.parametrize("shifted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ten_thousand_prompts_take_few_round_trips(memory, monkeypatch, shifted):
    task = Linear(dim=20, points=41)
    model = InContext(task=task, width=2, heads=1, layers=1, mixers=(Attention(mlp=False),))
    entries = {"model": (model, model.init(KEY))}
    task = Shifted(base=task, shift=RepeatedQuery()) if shifted else task
    options = {"references": False, "metric": "squared_error"}
    on_cpu = icljax.evaluate(entries, task, prompts=30, **options).scores["model"]
    calls, call = [], programs.Program.__call__
    monkeypatch.setattr(programs.Program, "__call__", lambda *a: calls.append(1) or call(*a))
    memory(T4)
    found = icljax.evaluate(entries, task, prompts=10_000, **options).scores["model"]
    assert 3 <= len(calls) <= 20
    np.testing.assert_allclose(found[..., :30, :], on_cpu, rtol=1e-3, atol=1e-4)


def test_a_step_takes_the_largest_microbatch_that_fits(memory):
    model = InContext(task=Linear(dim=2, points=5), width=8, heads=1, layers=1)
    for fitting, taken in ((1000, 32), (31, 16), (16, 16), (3, 2), (0, 1)):
        memory(2 * step_bytes(model, Plain(), fitting, 1))
        assert Trainer(model, Plain(), Train(batch_size=64)).microbatch == taken  # Two devices.


@pytest.mark.long
@pytest.mark.parametrize("path", sorted(CONFIGS.glob("[!_]*.py")), ids=lambda path: path.stem)
def test_a_paper_preset_plans_within_16_gb(memory, path, monkeypatch, tmp_path):
    if path.stem == "all":
        pytest.skip("it has no models of its own")
    memory(T4)
    parts = leaves(build_experiment(read_config(f"{path}:paper", {}))).values()
    if path.stem == "cross_domain":  # On features as wide as those of real images.
        narrow = domains.made_up(0)
        wide = narrow._replace(features=np.tile(narrow.features, FEATURES // 16))
        monkeypatch.setattr(domains, "made_up", lambda _: wide)
        parts = [part.replace(made_up=True).prepared(tmp_path, True) for part in parts]
        assert parts[0].task.dim == FEATURES
    for spec in {spec for part in parts for spec in part.models().values()}:
        check_memory(spec)


@pytest.mark.slow
def test_trajectories_drawn_ahead_give_the_same_steps(memory):
    model = InContext(task=Lorenz(dim=3, points=4), width=4, heads=1, layers=1)
    train, found = Train(steps=9, batch_size=4, microbatch=1, optimizer="adam"), []
    for size in (0, T4):
        memory(size)
        trainer = Trainer(model, Plain(), train)
        assert trainer._draws_ahead() == bool(size)
        found.append(trainer.advance(trainer.place(trainer.first_state(KEY)), KEY, 2, 3)[1])
    chex.assert_trees_all_close(*found, rtol=1e-3)


def test_second_derivatives_are_in_forward_mode_unless_a_kernel_runs():
    def allows(**fields):
        mixers = (Attention(**fields),)
        return _allows_forward_mode(InContext(task=Linear(points=3), layers=1, mixers=mixers))

    assert allows(backend="auto") and not allows(backend="interpret")


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_step_lowers_with_no_branch_and_no_call_to_the_host(platform):
    model = InContext(task=Linear(dim=2, points=4), width=4, heads=1, layers=1)
    for objective in (Plain(), MetaMAML(inner_steps=1, support_tasks=2, query_tasks=2)):
        trainer = Trainer(model, objective, Train(batch_size=2, optimizer="adam"))
        traced = trainer.program(objective).trace(trainer.first_state(KEY), KEY, 0, 1)
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text
        assert not any(word in text for word in ("stablehlo.case", "stablehlo.if", "callback"))
