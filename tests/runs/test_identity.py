"""A model's name covers what changes its weights beyond rounding, and nothing else."""

import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.learners import Full, InContext
from icljax.models import Attention
from icljax.runs import Store, orbax_files
from icljax.runs.checkpoints import Checkpoints
from icljax.tasks import Linear
from icljax.training import Plain, Train
from icljax.training.loop import Progress, Snapshot
from icljax.training.optimizers import optimizer
from icljax.training.trainer import State, Trainer

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format1"


def with_train(spec, **fields):
    return spec.replace(train=spec.train.replace(**fields))


@pytest.mark.parametrize("fields", [{"monitor": True}, {"validate_every": 3}, {"microbatch": 2}])
def test_an_incidental_setting_trains_nothing(spec, clean, store, monkeypatch, fields):
    monkeypatch.delattr(Trainer, "advance")
    assert store.get(with_train(spec, **fields)).checksum == clean.checksum


def test_validation_counts_when_it_can_stop_training(spec):
    patient = with_train(spec, patience=2)
    assert with_train(patient, validate_every=3).name != patient.name


def test_a_kernel_is_incidental_and_a_tag_is_not(spec):
    other = spec.replace(model=spec.model.replace(mixers=(Attention(backend="xla"),)))
    assert other.name == spec.name
    assert not set(spec.replace(tag="again").names) & set(spec.names)


@pytest.mark.parametrize("cls", [Linear, icljax.Task, InContext, Attention, Full, Plain, Train])
def test_a_correction_leaves_every_old_name_behind(spec, monkeypatch, cls):
    specs = [spec, with_train(spec, monitor=True), spec.replace(start=spec)]
    old = {name for each in specs for name in each.names}
    monkeypatch.setattr(cls, "_revision", cls._revision + 1)
    assert not old & {name for each in specs for name in each.names}


def test_a_correction_to_an_unused_class_renames_nothing(spec, monkeypatch):
    old = spec.name
    monkeypatch.setattr(icljax.models.Mamba, "_revision", 7)
    assert spec.name == old


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.enable_x64(True),
        lambda: jax.default_matmul_precision("bfloat16"),
        lambda: jax.default_prng_impl("rbg"),
        lambda: jax.threefry_partitionable(False),
    ],
    ids=["64 bits", "precision", "generator", "random bits"],
)
def test_a_setting_of_jax_that_changes_results_has_its_own_models(spec, store, setting):
    with setting():
        assert store.progress(spec, 0).step == 0
    assert store.progress(spec, 0).step == 30


def test_the_store_looks_under_the_name_of_format_1(spec, tmp_path):
    # Release 0.1.0 gave this name to the model with `monitor`.
    store, watched = Store(tmp_path), with_train(spec, monitor=True)
    old = tmp_path / "models" / "icl_linear_plain-88b30f5f65e9"
    shutil.copytree(next(FORMAT_1.glob("models/*")), old)
    assert old.name != watched.name
    assert store.folder(watched, 0) == old / "seed0"
    assert store.progress(watched, 0).step == 20
    assert store.folder(watched, 1).parent.name == watched.name


def test_an_optimizer_state_of_format_1_is_stored_again_by_name(spec, tmp_path):
    store = Store(shutil.copytree(FORMAT_1, tmp_path / "runs"))
    folder = store.folder(spec, 0)
    old = Checkpoints(folder).newest()
    params = old.params(jax.eval_shape(spec.learner.init, jax.random.key(0)))
    snapshot = old.snapshot(
        jax.eval_shape(lambda: State(params, optimizer(spec.train).init(params)))
    )
    Checkpoints(tmp_path).write(snapshot)
    named = orbax_files.read(tmp_path / "checkpoints" / "20")[0]["optimizer"]
    # Format 1 listed Adam's count, its means, its variances, and the schedule's count.
    _, *moments, count = old.arrays["optimizer"]
    weights = sorted(old.arrays["params"])
    names = [f"{statistic}.{weight}" for statistic in ("mu", "nu") for weight in weights]
    chex.assert_trees_all_equal(named, dict(zip(names, moments, strict=True)) | {"count": count})
    assert count == 20

    store.get(spec)
    assert json.loads((folder / "spec.json").read_text())["format_version"] == 2


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_any_tree_of_weights_and_its_optimizer_come_back(tmp_path, name):
    draw = np.random.default_rng(0)
    shapes = {"layers": [{"kernel": (2, 3)}, {"kernel": (3, 0)}], "count": (), "a/b c": (2,)}
    is_shape = lambda value: isinstance(value, tuple)  # noqa: E731
    params = jax.tree.map(lambda s: np.ones(s, "float32"), shapes, is_leaf=is_shape)
    like = jax.eval_shape(lambda: State(params, optimizer(Train(optimizer=name)).init(params)))
    state = jax.tree.map(
        lambda a: np.asarray(draw.normal(size=a.shape) if a.dtype.kind == "f" else 5, a.dtype), like
    )
    Checkpoints(tmp_path).write(Snapshot(state, Progress(step=5)))
    chex.assert_trees_all_equal(Checkpoints(tmp_path).newest().snapshot(like).state, state)


def test_a_fine_tuned_model_is_saved_and_opened(spec, clean, tmp_path):
    x, y = np.eye(2), np.array([1.0, -1.0])
    tuned = clean.adapt([x], [y], steps=3, learning_rate=0.1, optimizer="sgd")
    opened = icljax.load(tuned.save(tmp_path / "tuned"))
    chex.assert_trees_all_equal(opened.params, tuned.params)
    assert opened.spec == spec
    assert not np.array_equal(*(jax.tree.leaves(m.params)[-1] for m in (opened, clean)))
    with pytest.raises(InputError, match="exists already"):
        clean.save(tmp_path / "tuned")

    store = Store(tmp_path)
    tuned.save(store.folder(spec, 0))
    with pytest.raises(InputError, match="another model"):
        store.get(spec)
