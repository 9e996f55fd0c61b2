"""Numbers and names that a release records, and that later releases must give again.

Each probe takes plain data, which is recorded beside its result, and uses public names only.
"""

import itertools
import types

import jax
import numpy as np

import icljax
from icljax.core import build
from icljax.experiments import Experiment
from icljax.launching import read_config
from icljax.learners import Zero
from icljax.runs import ModelSpec
from icljax.tasks import Episodes


def _waves(*shape):
    """Fixed numbers with no pattern that a model or a sum could miss."""
    return np.sin(np.arange(1, np.prod(shape) + 1) ** 2).reshape(shape).astype(np.float32)


def make_task(config):
    """A task from its plain form. Episodes are given two made-up domains."""
    task = build(icljax.Task, config)
    if not isinstance(task, Episodes):
        return task
    labels, names = np.arange(24) % 3, ["a", "b", "c"]
    domains = {
        name: types.SimpleNamespace(features=features, labels=labels, class_names=names)
        for name, features in zip(("first", "second"), _waves(2, 24, 4), strict=True)
    }
    return task.over(domains)


def make_spec(config):
    return build(ModelSpec, config | {"task": make_task(config["task"])})


def preset_models(preset, workdir):
    """The models that `NAME:PRESET` trains, at every setting of its sweep, by label."""
    data = {"made_up": "True"} if preset.startswith("cross_domain:") else {}
    if preset in ("single_type:paper", "mixed_types:paper"):  # Their rivals have since grown.
        data = {"equal_sizes": "False"} if "equal_sizes" in read_config(preset) else {}
    if preset == "m2icl:small":  # The default run has since become smaller, and tuned.
        data = {"task.covariance": "isotropic", "model.width": 32, "model.layers": 3}
        data |= {"pretrain": {"steps": 1500, "learning_rate": 0.01, "checkpoint_every": 1000}}
        data |= {"train.steps": 500, "train.learning_rate": 0.01, "maml.inner_rate": 0.1}
        data |= {"maml.support_tasks": 32, "maml.query_tasks": 32}
    if preset.startswith("speedrun:"):  # It has since gained weight decay, and a smaller batch.
        data = {"train.weight_decay": 0.0}
        if preset != "speedrun:paper":
            data["train.learning_rate"] = 0.01 if preset.endswith("small") else 0.003
        if preset == "speedrun:small":
            data |= {"train.steps": 16_000, "train.batch_size": 32}
            data["objective.curriculum.stage_steps"] = 100
    swept, models = dict(read_config(preset).get("sweep", ())), {}
    for values in itertools.product(*swept.values()):
        config = read_config(preset, data | dict(zip(swept, values, strict=True))).to_dict()
        config.pop("sweep", None)
        specs = build(Experiment, config).prepared(workdir, True).models()
        models |= {" ".join([label, *values]): spec for label, spec in specs.items()}
    return models


def predictions(model):
    """A trained model's answers at two fixed queries, after three fixed examples."""
    task = model.spec.task
    x, y = _waves(5, task.dim), np.array([0, 1, 1]) if task.target.categorical else _waves(3)
    return np.ravel(model.predict(x[:3], y, x[3:])).tolist()


def _digest(array):
    """The first and last entries, and a weighted sum of all."""
    flat = np.ravel(array).astype(float)
    return [flat[0], flat[-1], flat @ _waves(len(flat))]


def sample(task, **sizes):
    """The number of rows of one prompt, and a digest of its inputs, labels and targets."""
    task = make_task(task)
    drawn = jax.jit(lambda key: task.sample(key, **sizes))(jax.random.key(7))
    x, y, n = drawn.prompt
    return [int(n), *(v for part in (x, y, drawn.truth) for v in _digest(np.asarray(part)[:n]))]


def loss(spec, step=0):
    """An objective's loss on one draw, at a model's first weights."""
    spec = make_spec(spec)

    def first_loss(init_key, key):
        return spec.objective.loss(spec.learner, spec.learner.init(init_key), key, step)[0]

    return [float(jax.jit(first_loss)(jax.random.key(1), jax.random.key(2)))]


def scores(task):
    """A digest of the errors of predicting zero, which shows what `evaluate` asks."""
    zero = Zero(task=make_task(task))
    metric = zero.task.metric_name  # The task's own, which is the same under any shift.
    found = icljax.evaluate({"zero": zero}, prompts=4, seed=3, references=False, metric=metric)
    return _digest(found.scores["zero"])


DRAWS = {"sample": sample, "loss": loss, "scores": scores}
