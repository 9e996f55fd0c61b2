import json
import shutil
import sys

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icljax
from icljax import InputError
from icljax.runs import trained


@pytest.fixture(scope="module")
def model(clean):
    loaded = icljax.load(str(clean.folder.parents[2]))
    chex.assert_trees_all_equal(loaded.params, clean.params)
    return loaded


@pytest.fixture(scope="module")
def answered(model):
    """A prompt, and the answers that training would give to its rows."""
    prompt = jax.jit(model.spec.task.sample)(jax.random.key(0)).prompt
    return jax.device_get((prompt, jax.jit(model.learner.prequential)(model.params, prompt)))


@given(n=st.integers(0, 4), q=st.integers(0, 70))
def test_predict_agrees_with_training_and_compiles_once(model, answered, n, q):
    prompt, answers = answered
    x, y = np.asarray(prompt.x, float), np.asarray(prompt.y[:, 0])
    model.predict([], [], x)
    programs = len(trained._program(trained._predict, model.learner)._compiled)
    got = model.predict(x[:n].tolist(), y[:n], np.tile(x[n], (q, 1)))
    assert isinstance(got, np.ndarray)
    np.testing.assert_allclose(got, np.repeat(answers[n], q), atol=1e-5, strict=True)
    assert len(trained._program(trained._predict, model.learner)._compiled) == programs


@pytest.mark.parametrize(
    ("x", "y", "x_query", "message"),
    [
        (np.ones((3, 5)), np.ones(3), np.ones((1, 2)), r"x must have shape \[n, 2\], not \[3, 5\]"),
        (np.ones((3, 2)), np.ones(2), np.ones((1, 2)), r"y must have shape \[3\]"),
        (np.ones((3, 2)), np.ones(3), np.ones(2), r"x_query must have shape \[q, 2\]"),
        (np.ones((5, 2)), np.ones(5), np.ones((1, 2)), "at most 4"),
        ([[1, 2], [3]], np.ones(2), np.ones((1, 2)), "x must be numbers"),
        (np.ones((1, 2)), [np.nan], np.ones((1, 2)), "y holds NaN"),
        (np.ones((1, 2)), np.ma.masked_all(1), np.ones((1, 2)), "masked"),
        (np.ones((1, 2)) * 1j, [1], np.ones((1, 2)), "x must be numbers"),
        (np.ones((1, 2)) * 1e30, [1], np.ones((1, 2)), "would overflow"),
    ],
)
def test_bad_arrays_are_named(model, x, y, x_query, message):
    with pytest.raises(InputError, match=message):
        model.predict(x, y, x_query)


@pytest.fixture
def edited(model, tmp_path):
    def edit(**fields):
        folder = shutil.copytree(model.folder, tmp_path / "copy")
        data = json.loads((folder / "spec.json").read_text())
        (folder / "spec.json").write_text(json.dumps(data | fields))
        return folder

    return edit


@pytest.mark.parametrize("task", [{"kind": "planted:Task"}, "planted:Task"])
def test_loading_imports_nothing(edited, tmp_path, monkeypatch, task):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="import planted"):
        icljax.load(edited(task=task))
    assert "planted" not in sys.modules


def test_a_newer_format_is_refused(edited):
    with pytest.raises(InputError, match="Upgrade icljax"):
        icljax.load(edited(format_version=99))


def test_a_spec_that_does_not_fit_its_weights_is_refused(edited):
    with pytest.raises(InputError, match="other shapes"):
        icljax.load(edited(model={"kind": "icl"}))


def test_a_wrong_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        icljax.load(tmp_path / "missing")
    with pytest.raises(InputError, match=r"has no spec\.json"):
        icljax.load(tmp_path)
