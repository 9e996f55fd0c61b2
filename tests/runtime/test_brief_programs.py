"""A tiny job is compiled in haste, and gives what a well-compiled one gives."""

import chex
import jax
import pytest

from icljax.launching import read_config
from icljax.launching.sweeps import build_experiment
from icljax.learners import InContext
from icljax.learners.sizing import skips_optimisation
from icljax.tasks import Linear
from icljax.training import trainer
from icljax.training.costs import training_passes


@pytest.mark.parametrize("config", ["train", "m2icl", "speedrun"])
@pytest.mark.parametrize("preset", ["smoke", "small"])
def test_only_smoke_presets_are_brief(config, preset):
    for spec in build_experiment(read_config(f"{config}:{preset}")).models().values():
        passes = training_passes(spec.objective, spec.train)
        assert skips_optimisation(spec.learner, passes) == (preset == "smoke")


def test_long_prompts_are_not_brief_however_small_the_model():
    short, long = (InContext(task=Linear(dim=2, points=n), width=8, layers=1) for n in (4, 4096))
    assert skips_optimisation(short, 4096)
    assert not skips_optimisation(long, 4)


@pytest.mark.slow
def test_haste_changes_only_rounding(spec, monkeypatch):
    def losses(brief):
        monkeypatch.setattr(trainer, "skips_optimisation", lambda *_: brief)
        alone, key = trainer.Trainer(spec.learner, spec.objective, spec.train), jax.random.key(0)
        return alone.advance(alone.place(alone.first_state(key)), key, 0, 20)[1]["loss"]

    chex.assert_trees_all_close(losses(True), losses(False), rtol=1e-4)
