import gc
import json
import shutil
import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from icljax import InputError
from icljax.learners import LoRA
from icljax.models import Attention
from icljax.runs import Store
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.scalars import read_scalars
from icljax.runs.scores import cached_scores
from icljax.runs.signals import Interrupted
from icljax.tasks import Linear
from icljax.training import DivergenceError, MetaMAML, Plain
from icljax.training.trainer import Trainer

from .tiny import Line, spec_of


def assert_same_run(a, b):
    chex.assert_trees_all_equal(a.params, b.params)
    assert (a.folder / "metrics.jsonl").read_text() == (b.folder / "metrics.jsonl").read_text()


def test_a_finished_model_is_not_trained_again(spec, clean, store, monkeypatch):
    monkeypatch.delattr(Trainer, "advance")
    assert_same_run(store.get(spec.replace(train=spec.train.replace(log_every=7))), clean)


def test_another_seed_trains_another_model(spec, clean, store):
    other = store.get(spec, seed=1)
    assert other.folder == store.folder(spec, 0).with_name("seed1")
    assert read_scalars(other.folder) != read_scalars(clean.folder)


def test_every_change_to_the_weights_renames_the_model(spec):
    task = spec.task.replace(noise=0.1)
    changes = {"steps": 31, "batch_size": 4, "learning_rate": 1, "clip": 0, "patience": 1}
    variants = [
        spec,
        spec.replace(task=task, model=spec.model.replace(task=task)),
        spec.replace(model=spec.model.replace(heads=1)),
        spec.replace(model=spec.model.replace(dtype="bfloat16")),
        spec.replace(adapter=LoRA()),
        spec.replace(objective=MetaMAML()),
        spec.replace(objective=MetaMAML(first_order=True)),
        spec.replace(start=spec),
        spec.replace(start=spec.replace(train=spec.train.replace(steps=5))),
        *(spec.replace(train=spec.train.replace(**{k: v})) for k, v in changes.items()),
    ]
    assert len({variant.name for variant in variants}) == len(variants)


def test_editing_a_users_task_renames_the_model(spec):
    def name(activation):
        class Mine(Linear):
            def truth(self, function, x):
                return activation(super().truth(function, x))

        task = Mine(dim=2, points=5)
        return spec.replace(task=task, model=spec.model.replace(task=task)).name

    assert name(jnp.tanh) == name(jnp.tanh) != name(jnp.sin)


def test_an_edit_that_changes_only_the_gradient_renames_the_model(spec):
    def name(gate):
        class Mine(Attention):
            def __call__(self, layer, x):
                return x * gate(x)

        return spec.replace(model=spec.model.replace(mixers=(Mine(),))).name

    assert name(lambda x: x) != name(jax.lax.stop_gradient)


def test_a_copied_seed_is_refused(spec, store):
    shutil.copytree(store.folder(spec, 0), store.folder(spec, 1))
    with pytest.raises(InputError, match="another model or seed"):
        store.get(spec, seed=1)


@pytest.mark.slow
def test_a_warm_start_keeps_the_weights_and_draws_fresh_data(spec, clean, store):
    child = spec.replace(start=spec, adapter=LoRA(), train=spec.train.replace(learning_rate=1e-9))
    chex.assert_trees_all_close(store.get(child).params["base"], clean.params, atol=1e-6)
    assert (spec.phase, child.phase) == (0, 1)


@pytest.fixture(scope="module")
def patient(spec, tmp_path_factory):
    """A model that trained undisturbed under early stopping."""
    train = spec.train.replace(patience=100, validate_every=6, validation_size=8)
    return Store(tmp_path_factory.mktemp("patient")).get(spec.replace(train=train))


@pytest.mark.parametrize(("twin", "step"), [("clean", 16), ("patient", 12)])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_rest_is_identical(
    request, tmp_path, monkeypatch, number, twin, step
):
    undisturbed = request.getfixturevalue(twin)
    spec, store, advance = undisturbed.spec, Store(tmp_path), Trainer.advance

    def signalled(self, state, key, start, count):
        if start == step:
            signal.raise_signal(number)
        return advance(self, state, key, start, count)

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="Saved step"):
        patch.setattr(Trainer, "advance", signalled)
        store.get(spec)
    stopped = store.progress(spec, 0).step
    assert 12 < stopped <= 20
    resumed = store.get(spec)
    assert_same_run(resumed, undisturbed)
    starts = json.loads((resumed.folder / "provenance.json").read_text())
    assert [start["from_step"] for start in starts] == [0, stopped]
    assert starts[0]["jax"] == jax.__version__


def flip_bytes(checkpoint):
    for file in checkpoint.glob("state/**/d/*"):
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 0xFF
        file.write_bytes(data)


def edit_progress(checkpoint):
    file = checkpoint / "_CHECKPOINT_METADATA"
    file.write_text(file.read_text().replace('"step": 30', '"step": 31'))


def truncate(checkpoint):
    for file in filter(lambda path: path.is_file(), checkpoint.rglob("*")):
        file.write_bytes(b"")


def cut_data_of_release_0_2(checkpoint):
    (checkpoint / "files.json").unlink()
    for file in checkpoint.glob("state/d/*"):
        file.write_bytes(file.read_bytes()[:20])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("damage", [flip_bytes, edit_progress, truncate, cut_data_of_release_0_2])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(
    spec, clean, store, caplog, damage
):
    newest = store.folder(spec, 0) / "checkpoints" / "30"
    damage(newest)
    with (store.folder(spec, 0) / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3')
    repaired = store.get(spec)
    assert_same_run(repaired, clean)
    assert f"{newest} is damaged" in caplog.text
    assert json.loads((repaired.folder / "provenance.json").read_text())[-1]["from_step"] == 20
    assert len(list(newest.parent.glob("30.damaged-*"))) == 1
    if damage is cut_data_of_release_0_2:
        gc.collect()  # Orbax's abandoned reads each log an error, which belongs to this test.


class Breaks(Plain):
    def loss(self, learner, params, key, step):
        loss, metrics = super().loss(learner, params, key, step)
        return loss * jnp.where(step == 24, jnp.inf, 1), metrics


def test_divergence_keeps_the_last_good_checkpoint(spec, tmp_path):
    spec, store = spec_of(Line(), objective=Breaks()).replace(train=spec.train), Store(tmp_path)
    with pytest.raises(DivergenceError, match=r"step 25\. The last good checkpoint is .*/20\."):
        store.get(spec)
    assert Checkpoints(store.folder(spec, 0)).newest().progress.step == 20


def test_tensorboard_and_json_lines_hold_the_same_losses(clean, tmp_path):
    (file,) = (clean.folder / "tensorboard").iterdir()
    data, losses = file.read_bytes(), {}
    writer = RecordWriter(str(tmp_path / "events"))
    while data:
        size = int.from_bytes(data[:8], "little")
        writer.write(data[12 : 12 + size])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        losses.update((event.step, v.simple_value) for v in event.summary.value if v.tag == "loss")
    writer.close()
    assert file.read_bytes() == (tmp_path / "events").read_bytes()
    assert list(losses) == [*range(4, 30, 4), 30]
    assert losses == pytest.approx({r["step"]: r["loss"] for r in read_scalars(clean.folder)})


def test_a_folder_that_holds_another_model_is_refused(spec, store):
    path = store.folder(spec, 0) / "spec.json"
    path.write_text(path.read_text().replace('"noise": 0.0', '"noise": 0.5'))
    with pytest.raises(InputError, match="holds another model"):
        store.get(spec)


def test_scores_are_remembered_by_their_settings(spec, store):
    model = store.get(spec)
    assert cached_scores(model, ["a"], lambda: np.array(1)) == 1
    assert cached_scores(model, ["a"], lambda: np.array(2)) == 1
    assert cached_scores(model, ["b"], lambda: np.array(3)) == 3
    for file in (model.folder / "scores").iterdir():
        file.write_bytes(file.read_bytes()[:50])
    assert cached_scores(model, ["a"], lambda: np.array(4)) == 4
