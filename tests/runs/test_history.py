"""Kept steps and watches: what they hold, and that they change nothing else."""

import shutil

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icljax
from icljax import InputError
from icljax.core import build, stream
from icljax.evaluation import Prompts, Watch, score
from icljax.experiments import Experiment, Training
from icljax.launching import launch, read_config
from icljax.reporting import Report, plot_history
from icljax.runs import Store
from icljax.runs.scalars import Log
from icljax.runs.stored_training import Job
from icljax.tasks import Linear, ScaleInputs
from icljax.training import Train

WATCH = Watch(name="a/b", shift=ScaleInputs(), at=(0, 7, 30), prompts=8, n=-1)


def keeping(spec, keep):
    return spec.replace(train=spec.train.replace(keep=keep))


def train(store, spec, watch=WATCH):
    return store.get_all([Job("", keeping(spec, [0, 7, 20]), 0, (watch,))])[0]


@pytest.fixture(scope="module")
def watched(spec, tmp_path_factory):
    return train(Store(tmp_path_factory.mktemp("watched")), spec)


@pytest.mark.parametrize(
    ("keep", "steps"),
    [
        (np.array([40, 0, 40]), (0, 40)),
        (range(0, 50, 20), (0, 20, 40)),
        (40, (0, 40, 80, 100)),
        ("every 50", (0, 50, 100)),
        ("log 3", (0, 1, 10, 100)),
        ([], ()),
    ],
)
def test_the_ways_to_name_steps(keep, steps):
    assert Train(steps=100, keep=keep).kept_steps == steps


@pytest.mark.parametrize(("text", "keep"), [("0,10", (0, 10)), ("25", 25), ("log", "log 12")])
def test_a_flag_names_them_too(text, keep):
    config = read_config("train:smoke", {"train.keep": text})
    assert build(Experiment, config).train.keep == keep


@given(st.integers(1, 10**9), st.integers(1, 200))
def test_log_spaced_steps_rise_from_the_first_to_the_last(last, count):
    steps = Train(steps=last, keep=f"log {count}").kept_steps
    assert (steps[0], steps[-1]) == (0, last) and (np.diff(steps) > 0).all()
    assert len(steps) <= count + 2


@pytest.mark.parametrize("keep", [0, -1, True, 1.5, "often", [1.5], [-1], [10**6 + 1], 1])
def test_other_values_are_refused(keep):
    with pytest.raises(InputError, match="keep: "):
        Train(steps=10**6, keep=keep)


@pytest.mark.parametrize(("log_every", "keep"), [(4, 7), (25, 7), (4, 2)])
def test_training_again_must_follow_the_stored_losses(spec, clean, tmp_path, log_every, keep):
    spec = spec.replace(train=spec.train.replace(log_every=log_every))
    folder = Store(tmp_path).folder(spec, 0)
    shutil.copytree(clean.folder, folder)
    log = Log.of_training(folder)
    log.rewrite([record | {"loss": 1.02 * record["loss"]} for record in log.read()])
    with pytest.raises(InputError, match="again gave a loss of .* at step 4,"):
        Store(tmp_path).get(keeping(spec, [keep]))
    assert not (folder / "kept").exists()


def test_neither_changes_the_weights_or_the_name(watched, clean):
    chex.assert_trees_all_equal(watched.params, clean.params)
    assert watched.folder.parent.name == clean.folder.parent.name


def test_a_kept_step_holds_the_weights_of_that_step(watched, clean, spec):
    assert watched.kept_steps == [0, 7, 20]
    first = icljax.load(watched.folder, step=0)
    initial = jax.jit(spec.learner.init)(stream(0, "init"))
    chex.assert_trees_all_close(first.params, initial, atol=1e-6)
    # Step 20 is one of the last two checkpoints of the run that kept nothing.
    chex.assert_trees_all_equal(watched.at(20).params, clean.at(20).params)
    assert (first.step, icljax.load(watched.folder, step=30).step) == (0, 30)
    with pytest.raises(InputError, match="has no step 8, only 0, 7, 20, 30"):
        icljax.load(watched.folder, step=8)


def test_a_watch_logs_what_the_evaluator_gives(watched, spec):
    history = icljax.load(watched.folder).history
    assert history[["watch", "step"]].values.tolist() == [["a/b", 0], ["a/b", 7], ["a/b", 30]]
    prompts = Prompts(task=ScaleInputs().apply(spec.task), count=8)
    want = score({"": watched.at(7)}, prompts, [stream(0, "watch")]).of("")[..., -1].mean()
    assert history.score[1] == pytest.approx(want)
    assert list(plot_history(watched).lines[0].get_ydata()) == list(history.score)


def test_a_finished_model_is_trained_again_for_steps_that_it_skipped(store, watched, clean):
    again = train(store, clean.spec)
    chex.assert_trees_all_equal(again.at(7).params, watched.at(7).params)
    assert again.history.equals(watched.history) and again.checksum == clean.checksum


def test_a_kill_loses_and_repeats_nothing(watched, spec, tmp_path):
    store = Store(shutil.copytree(watched.folder.parents[2], tmp_path / "runs"))
    folder = store.folder(spec, 0)
    shutil.rmtree(folder / "checkpoints/30")
    (log,) = folder.glob("watched/*.jsonl")
    log.write_bytes(log.read_bytes()[:-9])
    (folder / "kept/20").rename(folder / "kept/20.tmp")
    resumed = train(store, spec)
    assert resumed.history.equals(watched.history) and resumed.kept_steps == [0, 7, 20]
    chex.assert_trees_all_equal(resumed.at(20).params, watched.at(20).params)


def test_an_edited_watch_is_scored_afresh_from_kept_weights(watched, spec, tmp_path, monkeypatch):
    store = Store(shutil.copytree(watched.folder.parents[2], tmp_path / "runs"))
    monkeypatch.setattr("icljax.runs.store._trainer", None)
    edited = train(store, spec, WATCH.replace(n=0)).history
    assert len(edited) == 3 and (edited.score != watched.history.score).all()


@pytest.mark.parametrize(
    ("watch", "message"),
    [
        (Linear(dim=3), "is for dim 2"),
        ({"metrics": "eror"}, "unknown metric"),
        ({"at": [31]}, "past the last"),
        ({"n": 5}, "at most 4"),
        ([{}, {"n": 1}], "two are called 'linear'"),
    ],
)
def test_a_bad_watch_is_refused_before_training(spec, tmp_path, watch, message):
    with pytest.raises(InputError, match=f"watch: .*{message}"):
        icljax.train(spec.task, spec.model, steps=30, watch=watch, workdir=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_any_experiment_reports_its_watches_over_seeds(spec, tmp_path):
    def worst(answers, labels):
        return jax.numpy.abs(answers - labels).max(axis=1)

    watch = (Watch(metrics=("squared_error", worst), at=15, prompts=8),)
    fields = {"task": spec.task, "model": spec.model, "train": spec.train, "test_prompts": 8}
    report = Report(launch(Training(seeds=3, watch=watch, **fields), tmp_path))
    table = report.to_frame("history")
    assert sorted(table.step) == [0, 0, 15, 15, 30, 30] and set(table["count"]) == {3}
    assert report.plot(name="history1").get_ylabel() == "worst"
