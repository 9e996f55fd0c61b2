"""Models that train together each follow their solo twin."""

import functools
import os
import signal

import chex
import jax
import pytest

from icljax.core import stream
from icljax.runs import Store, stored_training
from icljax.runs.scalars import read_scalars
from icljax.runs.signals import Interrupted
from icljax.runs.stored_training import Job
from icljax.training import Curriculum, DivergenceError, MetaMAML, Plain, loop, model_batch
from icljax.training.loop import Progress, Run, Snapshot, advance
from icljax.training.model_batch import ModelBatch, shared_settings, trainer_for
from icljax.training.trainer import Trainer


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_PER_TURN", 0)


@functools.partial(jax.jit, static_argnums=0)
def answers(spec, params):
    """The keys' bias has no gradient but rounding, which Adam scales up, so weights may differ."""
    return spec.learner.prequential(params, spec.task.sample(jax.random.key(0)).prompt)


def finished(trainer, settings):
    def start(seed):
        snapshot = Snapshot(trainer.first_state(stream(seed, "init")), Progress())
        return lambda: snapshot

    runs = [Run(train, start(seed), seed) for seed, train in settings.items()]
    list(advance(trainer, runs))
    return [run.latest().params for run in runs]


@pytest.mark.parametrize(
    ("objective", "optimizer", "devices", "models_per_device"),
    [
        (Plain(), "adamw", 2, 1),
        pytest.param(Plain(), "muon", 1, 2, marks=pytest.mark.slow),
        pytest.param(
            MetaMAML(
                inner_steps=1,
                support_tasks=2,
                query_tasks=2,
                curriculum=Curriculum(first_dims=1, first_points=3, stage_steps=6, buckets=2),
            ),
            "adamw",
            2,
            2,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_each_model_follows_its_solo_twin(spec, objective, optimizer, devices, models_per_device):
    first = spec.train.replace(optimizer=optimizer, weight_decay=0.1, steps=12, batch_size=2)
    other = first.replace(learning_rate=0.01, weight_decay=0.5, clip=0.1)
    assert shared_settings(first) == shared_settings(other)
    trainer = ModelBatch(
        spec.learner, objective, shared_settings(first), devices, models_per_device
    )
    *_, got = finished(trainer, {0: first, 1: first, 2: other})
    (alone,) = finished(Trainer(spec.learner, objective, other), {2: other})
    chex.assert_trees_all_close(answers(spec, got), answers(spec, alone), atol=1e-4)
    chex.assert_trees_all_equal(got, finished(trainer, {2: other})[0])


def test_one_program_trains_models_of_any_length_as_they_train_alone(spec, monkeypatch):
    monkeypatch.setattr(model_batch, "skips_optimisation", lambda *_: False)
    monkeypatch.setattr("icljax.training.trainer.skips_optimisation", lambda *_: True)
    short, long = (spec.train.replace(steps=steps, warmup=0.3) for steps in (7, 20))
    first, second = (trainer_for(spec.learner, Plain(), train, 2, 2) for train in (short, long))
    assert first.train == second.train
    monitored = short.replace(monitor=True)
    assert trainer_for(spec.learner, Plain(), monitored, 2, 2).train.steps == 7
    _, got = finished(first, {0: short, 1: long})
    (alone,) = finished(Trainer(spec.learner, Plain(), long), {1: long})
    chex.assert_trees_all_close(answers(spec, got), answers(spec, alone), atol=1e-4)


def jobs_of(spec, *rates):
    specs = [spec.replace(train=spec.train.replace(learning_rate=rate)) for rate in rates]
    return [Job(f"model {seed}", each, seed) for seed, each in enumerate(specs)]


@pytest.mark.slow
def test_a_stopped_group_resumes_to_the_same_bits(spec, tmp_path, monkeypatch):
    jobs = jobs_of(spec, 0.01, 0.01, 0.02)
    whole = Store(tmp_path / "whole").get_all(jobs)

    def stopped(trainer, runs):
        assert (trainer.slots, len(runs)) == (2, 3)
        for records in advance(trainer, runs):
            if any(run.progress.finished for run in runs):
                os.kill(os.getpid(), signal.SIGTERM)
            yield records

    store = Store(tmp_path / "stopped")
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="2 more models"):
        patch.setattr(stored_training, "advance", stopped)
        store.get_all(jobs)
    steps = sorted(store.progress(job.spec, job.seed).step for job in jobs)
    assert 0 < steps[0] < steps[-1] == 30
    for resumed, clean in zip(store.get_all(jobs), whole, strict=True):
        chex.assert_trees_all_equal(resumed.params, clean.params)
        assert read_scalars(resumed.folder) == read_scalars(clean.folder)


def test_a_model_that_diverges_stops_no_other(spec, tmp_path):
    jobs, store = jobs_of(spec, 0.01, 1e30, 0.02), Store(tmp_path)
    after = Job("after", spec.replace(start=jobs[1].spec), 1)
    with pytest.raises(DivergenceError, match="model 1: .* not finite"):
        store.get_all([after, *jobs, jobs[0]])
    assert [store.progress(job.spec, job.seed).finished for job in jobs] == [True, False, True]


@pytest.mark.parametrize(
    ("devices", "models", "batch", "at_once", "idle"),
    [
        (6, 4, 12, 3, 0),
        (6, 4, 3, 2, 0),
        (8, 3, 64, 2, 0),
        (8, 9, 1, 8, 0),
        (6, 2, 4, 2, 4),
        (6, 4, 5, 4, 2),
    ],
)
def test_models_are_laid_out_to_use_the_most_devices(
    spec, monkeypatch, caplog, devices, models, batch, at_once, idle
):
    monkeypatch.setattr(model_batch, "devices_for", lambda _: [None] * devices)
    monkeypatch.setattr("icljax.runtime.devices._cores_are_devices", False)
    train = spec.train.replace(batch_size=batch)
    assert model_batch._side_by_side(spec.learner, Plain(), train, models) == at_once
    assert (f"{idle} of {devices} devices are idle" in caplog.text) == bool(idle)


@pytest.mark.parametrize(
    ("backend", "models", "fit", "most", "layout"),
    [
        ("cpu", 5, 100, None, (2, 1)),
        ("cpu", 5, 1, None, None),
        ("cpu", 5, 100, 1, None),
        ("gpu", 16, 100, None, (2, 8)),
        ("gpu", 20, 8, None, (2, 5)),
        ("gpu", 16, 100, 4, (2, 2)),
        ("gpu", 16, 0, None, None),
    ],
)
def test_as_many_models_train_at_once_as_fit(spec, monkeypatch, backend, models, fit, most, layout):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(model_batch, "ModelBatch", lambda *arguments: arguments[3:])
    monkeypatch.setattr(model_batch, "Trainer", lambda *arguments: None)
    train = spec.train.replace(together=most)
    assert trainer_for(spec.learner, Plain(), train, models, fit) == layout
