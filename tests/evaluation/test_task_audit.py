import jax
import jax.numpy as jnp
import pytest

import icljax
from icljax.core import build
from icljax.experiments import Audits
from icljax.launching import read_config
from icljax.tasks import Linear, Prototype, TanhMap
from icljax.tasks.literal import literal_tasks

FAULTS = {
    "literal polynomial": "non_finite",
    "literal tanh": "least_squares",
    "literal readout": "least_squares",
    "fixed Lorenz": "no_context",
    "unscaled kernel": "vanishing_signal",
    "prompt-normalised kernel": "label_leak",
    "narrow kernel": "heavy_tails",
}


@pytest.mark.long
@pytest.mark.parametrize("name", literal_tasks())
def test_the_papers_literal_tasks_are_flagged(name):
    assert FAULTS[name] in icljax.audit(literal_tasks()[name], prompts=256).flags


@pytest.mark.slow
@pytest.mark.parametrize("task", [Linear(), TanhMap(dim=10, points=41), Prototype()], ids=repr)
def test_sound_tasks_pass(task):
    assert icljax.audit(task, prompts=256).flags == []


@pytest.mark.long
def test_every_shipped_task_passes():
    subjects = build(Audits, read_config("configs/audit.py")).subjects
    shipped = [subject for subject in subjects if subject.name not in FAULTS]
    assert len(shipped) == 17
    assert [s.name for s in shipped if not icljax.audit(s.task, prompts=512).passed] == []


def test_a_label_that_barely_changes():
    class Level(icljax.Task):
        def sample_function(self, key, domain, active):
            return jax.random.normal(key)

        def truth(self, level, x):
            return level + 0.01 * jnp.sin(x[:, :1])

    assert "copy_last" in icljax.audit(Level(), prompts=64).flags


def test_a_leak_through_the_prompts_mean():
    class Centred(icljax.Task):
        def sample_function(self, key, domain, active):
            return jax.random.normal(key, (self.dim,))

        def truth(self, w, x):
            y = jnp.cos(x @ w)[:, None]
            return y - y.mean()

    assert icljax.audit(Centred(), prompts=64).flags == ["label_leak"]
