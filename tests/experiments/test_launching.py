"""Overrides, config files and the names of reports."""

import json
import os

import jax
import numpy as np
import pytest
from ml_collections import ConfigDict, FrozenConfigDict

import icljax
from icljax.experiments import Experiment
from icljax.launching import launch, read_config
from icljax.reporting import Findings, Table
from icljax.tasks import Linear

CONFIG = """
import icljax
from icljax.experiments import Training

class Mine(icljax.tasks.Linear):
    def metric(self, prediction, truth):
        return abs(prediction - truth).sum(axis=-1) ** {power}

    @property
    def references(self):
        return ("guess",)

@icljax.register("guess")
class Guess(icljax.Learner):
    def predict(self, params, prompt, x_query):
        return {reference} * x_query[:, :1]

class Scored(icljax.Learner):
    def predict(self, params, prompt, x_query):
        return {learner} * x_query[:, :1]

def get_config():
    task = icljax.node(Mine, dim={dim}, points=3)
    return icljax.node(Training, task=task, model=icljax.node(Scored), test_prompts=2)
"""
USUAL = {"power": 1, "reference": 1, "learner": 1, "dim": 2}


class Offset(Linear):
    bias: float = 0.0
    note: str | None = None


class Echo(Experiment):
    """Reports the fields of its task, with nothing to train or to draw."""

    task: icljax.Task

    def models(self):
        return {}

    def answer(self):
        return 0

    def findings(self, models):
        fields = {name: getattr(self.task, name, 0) for name in ("dim", "noise", "bias")}
        table = Table([fields | {"answer": self.answer()}], "The task.")
        return Findings("Echo", [], [], {"results": table, "summary": table}, [])


@pytest.fixture(autouse=True)
def keep_compiled(monkeypatch):
    """These tests edit nothing that is compiled, and later ones would have to compile again."""
    monkeypatch.setattr(jax, "clear_caches", lambda: None)


@pytest.fixture
def echoed(tmp_path):
    def run(overrides, config=None):
        config = config or icljax.node(Echo, task=icljax.node(Linear))
        return icljax.run(config, overrides, workdir=tmp_path).to_frame("summary")

    return run


@pytest.mark.parametrize(
    "values", [np.arange(2, 4), list(np.arange(2, 4)), range(2, 4), jax.numpy.arange, "2,3"]
)
def test_a_sweep_takes_arrays_and_ranges(echoed, values):
    values = values(2, 4) if callable(values) else values
    assert list(echoed({"sweep.task.dim": values})["dim"]) == [2, 3]


def test_overrides_and_configs_may_be_locked(echoed):
    config = icljax.node(Echo, task=icljax.node(Linear)).lock()
    overrides = ConfigDict({"task": {"dim": np.int32(3), "noise": np.float32(0.1)}}).lock()
    assert echoed(overrides, config)[["dim", "noise"]].values.tolist() == [[3, 0.1]]
    assert list(echoed(overrides, FrozenConfigDict(config))["dim"]) == [3]
    assert config.is_locked
    assert config.task.dim == Linear().dim


@pytest.mark.parametrize("noise", [0, 0.1, 0.5])  # The default of each kind, and of neither.
def test_a_flag_wins_over_a_swept_kind(echoed, noise):
    flags = {"sweep.task.kind": ["linear", "linear_domains"], "task.noise": noise}
    assert list(echoed(flags)["noise"]) == [noise, noise]


def test_a_flag_wins_over_a_later_kind(echoed, tmp_path):
    path = tmp_path / "echo.py"
    path.write_text(f"def get_config(): return {{'kind': '{__name__}:Echo', 'task': 'linear'}}")
    config, kinds = read_config(path, {"task.noise": 0}), ["linear", "linear_domains"]
    assert list(echoed({"task.kind": "linear_domains"}, config)["noise"]) == [0]
    assert list(echoed({}, icljax.sweep(config, {"task.kind": kinds}))["noise"]) == [0, 0]
    config.task.noise = 2
    assert list(echoed({"sweep.task.kind": kinds}, config)["noise"]) == [2, 2]


def test_a_flag_must_fit_some_swept_kind(echoed):
    kinds = {"sweep.task.kind": ["linear", Offset]}
    assert list(echoed(kinds | {"task.bias": 2})["bias"]) == [0, 2]
    with pytest.raises(icljax.InputError, match="unknown field 'bais'"):
        echoed(kinds | {"task.bais": 2})


@pytest.mark.parametrize("text", ["7", "007", "1,2", "[x", "True"])
def test_a_text_field_takes_any_text(text):
    config = read_config("train:smoke", {"task.kind": Offset, "task.note": text})
    assert config.task.note == text


def test_a_sweep_over_a_negative_value_is_reported(tmp_path):
    flags = {"task.kind": Offset, "task.dim": 1, "sweep.task.bias": [-1], "test_prompts": 2}
    report = icljax.run("train:smoke", flags | {"model.kind": "least_squares"}, workdir=tmp_path)
    assert set(map(float, report.to_frame("summary")["task.bias"])) == {-1}
    assert (report.folder / "report.html").exists()


def test_a_config_that_is_rewritten_at_once_is_read_again(tmp_path, monkeypatch, own_registry):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    path = tmp_path / "my-config: v1.2.py"
    for dim in (2, 3):
        path.write_text(CONFIG.format(**USUAL | {"dim": dim}))
        os.utime(path, (0, 0))  # Cached bytecode goes by the file's time and length.
        assert read_config(path, {"task.noise": 1}).task.dim == dim


def test_an_error_in_a_config_names_its_line(tmp_path):
    (tmp_path / "bad.py").write_text("def get_config():\n    return 1 / 0")
    with pytest.raises(icljax.InputError, match=r"bad\.py, line 2: ZeroDivisionError"):
        read_config(tmp_path / "bad.py")


def test_whatever_changes_the_results_renames_the_report(tmp_path, own_registry):
    def folder(**edits):
        (tmp_path / "mine.py").write_text(CONFIG.format(**USUAL | edits))
        return launch(read_config(tmp_path / "mine.py"), tmp_path, dry_run=True)

    folders = [folder(), folder(power=2), folder(reference=2), folder(learner=2)]
    with jax.enable_x64(True):
        folders.append(folder())
    assert len(set(folders)) == 5
    assert folder(power="1  # A comment.") == folders[0]


def test_other_results_of_the_same_code_are_kept(tmp_path, monkeypatch):
    class Reads(Echo):
        def answer(self):
            return int(os.environ["answer".upper()])  # A name that the source does not show.

    for answer in ("1", "1", "2"):
        monkeypatch.setenv("ANSWER", answer)
        report = icljax.run(Reads(task=Linear()), workdir=tmp_path)
    (earlier,) = report.folder.glob("earlier-*")
    assert list(report.to_frame()["answer"]) == [2]
    assert list(icljax.reporting.Report(earlier).to_frame()["answer"]) == [1]


def test_the_report_is_found_when_code_fills_a_cache_as_it_runs(tmp_path):
    cache = {}

    class Caches(Echo):
        def answer(self):
            return cache.setdefault("answer", 3)

    report = icljax.run(Caches(task=Linear()), workdir=tmp_path)
    assert json.loads((report.folder / "config.json").read_text())["task"]["kind"] == "linear"
    assert list(report.to_frame()["answer"]) == [3]
