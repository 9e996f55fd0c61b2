"""Slips that are easy to make in a task, a mixer or a call of `score`."""

import jax
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.evaluation import Prompts, score, seed_keys
from icljax.learners import InContext, Zero
from icljax.models import Mixer
from icljax.tasks import Linear

TASK = Linear(dim=2, points=3)


def test_a_new_default_needs_no_annotation():
    class Noisy(Linear):
        noise = 0.5

    class Wide(Noisy):
        dim = 3

    assert (Wide().dim, Wide().noise, Wide(noise=0.1).noise) == (3, 0.5, 0.1)
    with pytest.raises(InputError, match="dim"):
        Wide(dim=0)


def test_a_task_must_draw_from_its_key(tmp_path):
    random = np.random.default_rng(0)

    class Impure(Linear):
        def sample_function(self, key, domain, active):
            return random.normal(size=self.dim) * active

    task = Impure(dim=2, points=3)
    with pytest.raises(InputError, match="Impure draws random numbers without its key"):
        icljax.evaluate(Zero(task=task), references=False)
    with pytest.raises(InputError, match="without its key"):
        icljax.train(task, {"width": 2, "heads": 1, "layers": 1}, steps=1, workdir=tmp_path)


def test_a_mixer_must_keep_the_width():
    class Narrow(Mixer):
        def __call__(self, layer, x):
            return x[:, :1]  # It would broadcast.

    with pytest.raises(InputError, match=r"Narrow must return \[tokens, width\]"):
        jax.eval_shape(InContext(task=TASK, mixers=(Narrow(),)).init, jax.random.key(0))


def test_score_names_what_it_wants():
    rules, prompts = {"zero": Zero(task=TASK)}, Prompts(task=TASK, count=2)
    with pytest.raises(InputError, match="Prompts"):
        score(rules, TASK, seed_keys(1))
    with pytest.raises(InputError, match=r"seed_keys\(2\)"):
        score(rules, prompts, 2)
    metrics = {"mine": "squared_error", "given": lambda a, b: ((a - b) ** 2).sum(axis=-1)}
    found = score(rules, prompts, seed_keys(1), metrics)
    np.testing.assert_allclose(*(found.of("zero", metric=name) for name in metrics), rtol=1e-5)
