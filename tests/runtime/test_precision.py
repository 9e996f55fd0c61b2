"""The precision that programs ask for. A CPU ignores it, so these read the lowered programs."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.evaluation.decisions import regions
from icljax.experiments.meta_learners.constructions import Constructions
from icljax.launching import read_config
from icljax.launching.sweeps import build_experiment
from icljax.learners import InContext
from icljax.models import Attention, Hyena, Mamba
from icljax.runs import ModelSpec, Trained
from icljax.runtime.devices import cpu
from icljax.tasks import Linear, Prototype
from icljax.training import MetaMAML, Plain, Train
from icljax.training.trainer import Trainer

KEY = jax.random.key(0)
MARK = 13  # A size that only the task's own product has.


class Mixed(Linear):
    """A user's task, with a product that names no precision."""

    def truth(self, function, x):
        return super().truth(function, x) + (x @ jnp.ones((self.dim, MARK))).mean(-1, keepdims=True)


TASK = Mixed(dim=2, points=4)


def model(task=TASK, mixers=("attention",)):
    learner = InContext(task=task, width=8, heads=2, layers=len(mixers), mixers=mixers)
    shapes = jax.eval_shape(learner.init, KEY)
    return learner, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def precisions(text):
    """Those of the task's matrix products, and those of all others."""
    found = {True: set(), False: set()}
    for line in re.findall(r"stablehlo\.(?:dot_general|convolution).*", text):
        named = re.search(r"precision(?: = \[| )(\w+)", line)
        found[f"x{MARK}x" in line].add(named[1] if named else "DEFAULT")
    return found[True], found[False]


@pytest.fixture
def lowered(tmp_path):
    """Gives the text of every program that JAX has lowered so far in the test."""
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    yield lambda: "".join(path.read_text() for path in tmp_path.glob("*.mlir"))
    jax.config.update("jax_dump_ir_to", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "precision"),
    [
        (Plain(), "default"),
        (Plain(), "high"),
        (MetaMAML(inner_steps=1, support_tasks=2, query_tasks=2), "highest"),
    ],
)
def test_training_takes_its_precision_and_still_samples_at_the_highest(
    monkeypatch, objective, precision
):
    learner, params = model()
    trainer = Trainer(learner, objective, Train(batch_size=2, precision=precision))
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda self: self.as_text())
    step = trainer.executable(jax.eval_shape(trainer.init, params))
    assert precisions(step) == ({"HIGHEST"}, {precision.upper()})


def test_the_precision_is_part_of_a_models_name(spec):
    choices = (spec.train.replace(precision=name) for name in ("default", "high", "highest"))
    assert len({spec.replace(train=train).name for train in choices}) == 3


def test_scores_and_validation_are_at_full_precision(lowered):
    learner, params = model()
    icljax.evaluate({"model": (learner, params)}, prompts=2, references=False)
    Trainer(learner, Plain(), Train(batch_size=2, validation_size=2)).validate(params, KEY)
    assert precisions(lowered()) == ({"HIGHEST"}, {"HIGHEST"})


def test_decision_regions_are_at_full_precision(lowered):
    task = Prototype(dim=2, points=4)
    regions({"model": model(task)}, task, KEY, examples=3, side=2)
    assert precisions(lowered())[1] == {"HIGHEST"}


def test_every_mixer_predicts_at_full_precision(lowered, tmp_path):
    learner, params = model(mixers=(Attention(), Hyena(filter_width=8), Mamba()))
    spec = ModelSpec(task=TASK, model=learner)
    trained = Trained(spec, params, tmp_path, step=0, seconds=0, checksum="")
    trained.predict(np.ones((2, 2)), np.ones(2), np.ones((1, 2)))
    assert precisions(lowered())[1] == {"HIGHEST"}


def test_the_constructions_are_measured_in_float64_on_the_cpu(monkeypatch):
    """The second CPU device stands in for an accelerator that is the default device."""

    class Measured(Exception):
        pass

    def measure(self, learner):
        raise Measured(array := jnp.zeros(1), array.devices())

    monkeypatch.setattr(Constructions, "_measure", measure)
    experiment = build_experiment(read_config("constructions:smoke"))
    with jax.default_device(jax.devices()[1]), pytest.raises(Measured) as raised:
        experiment.findings({})
    array, devices = raised.value.args
    assert (array.dtype, devices) == (np.float64, {jax.devices("cpu")[0]})


def test_a_hidden_cpu_gets_one_line(monkeypatch):
    def local_devices(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", local_devices)
    with pytest.raises(InputError, match="Add ',cpu' to JAX_PLATFORMS"):
        cpu()
