"""A deep model's blocks run as one loop, which changes nothing but the time to compile."""

import chex
import jax
import numpy as np
import pytest

from icljax.core import stream
from icljax.learners import InContext
from icljax.learners.sizing import weight_shapes
from icljax.models import Attention, backbone
from icljax.tasks import Linear
from icljax.training import MetaMAML, Plain, Train
from icljax.training.loop import Progress, Run, Snapshot, advance
from icljax.training.model_batch import ModelBatch
from icljax.training.trainer import Trainer

KEY = jax.random.key(0)
MODEL = InContext(task=Linear(dim=2, points=4), width=4, heads=1, layers=2)
LINEAR = Attention(normaliser="linear", mlp=False)


@pytest.fixture
def both(monkeypatch):
    """Calls a function with unrolled layers, and then with a loop over them."""

    def results(function):
        for most in (128, 0):
            monkeypatch.setattr(backbone, "_MAX_UNROLLED_LAYERS", most)
            yield function()

    return results


@pytest.mark.parametrize(
    "fields",
    [
        {"encoding": "interleaved"},
        {"encoding": "set"},
        {"encoding": "interleaved", "layers": 5, "mixers": (LINEAR, Attention(mlp=False))},
    ],
)
def test_predictions_are_those_of_unrolled_layers(both, fields):
    model, random = MODEL.replace(**fields), np.random.default_rng(0)
    params = jax.tree.map(lambda w: random.normal(size=w.shape), weight_shapes(model))
    prompt = model.task.sample(KEY).prompt
    unrolled, looped = both(lambda: jax.jit(lambda: model.prequential(params, prompt))())
    chex.assert_trees_all_close(unrolled, looped, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "objective", "devices"),
    [
        ("muon", Plain(), 0),
        pytest.param(
            "adamw",
            MetaMAML(inner_steps=1, support_tasks=1, query_tasks=1),
            2,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_training_gives_the_same_named_weights_and_moments(both, optimizer, objective, devices):
    model = MODEL.replace(mixers=(LINEAR,))
    train = Train(
        steps=3, batch_size=4, optimizer=optimizer, weight_decay=10.0, schedule="constant"
    )

    def trained():
        parts = (model, objective, train)
        trainer = ModelBatch(*parts, devices) if devices else Trainer(*parts)
        first = Snapshot(trainer.first_state(stream(0, "init")), Progress())
        run = Run(train, lambda: first, 0)
        list(advance(trainer, [run]))
        return run.latest().state

    chex.assert_trees_all_close(*both(trained), rtol=1e-3, atol=2e-5)


@pytest.mark.slow
def test_the_program_does_not_grow_with_the_depth():
    def operations(layers):
        model = MODEL.replace(layers=layers, mixers=(LINEAR,))
        trainer = Trainer(model, Plain(), Train(batch_size=2, optimizer="adam"))
        state = jax.tree.map(
            jax.numpy.zeros_like, jax.eval_shape(trainer.init, weight_shapes(model))
        )
        return trainer.program(Plain()).lower(trainer.place(state), KEY, 0, 1).as_text().count("\n")

    assert operations(24) < operations(3)
