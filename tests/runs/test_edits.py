"""After any edit, a used workdir and process give what fresh ones would.

The tasks here are so simple that every right answer has a closed form.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import icljax
from icljax.evaluation import Prompts, Watch, score, seed_keys
from icljax.runs import RateSearch
from icljax.runtime import programs

FACTORS = dict.fromkeys(["global", "jitted", "metric"], 1.0)
ONE_STEP = {"steps": 1, "batch_size": 2, "optimizer": "adam", "schedule": "constant"}
SEARCH = RateSearch(factor=10, rates=3, most_rates=3, validation_prompts=2)


@jax.jit
def jitted_factor():
    return FACTORS["jitted"]


class Level(icljax.Task):
    dim: int = 1
    points: int = 2

    def sample_function(self, key, domain, active):
        name = "level"  # Neither the file nor the variable is named in full.
        outside = np.load(f"{name}.npy") * float(os.environ[f"ICLJAX_{name.upper()}"])
        return FACTORS["global"] * jitted_factor() * outside

    def truth(self, level, x):
        return level + 0 * x[:, :1]

    def metric(self, prediction, y):
        return FACTORS["metric"] * jnp.abs(prediction - y)[:, 0]


class Constant(icljax.Learner):
    def init(self, key):
        return {"level": jnp.zeros(())}

    def predict(self, params, prompt, x_query):
        return params["level"] + 0 * x_query[:, :1]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("edits"))
        patch.setenv("ICLJAX_LEVEL", "1")
        yield folder


def edit(factors):
    FACTORS.update({name: factors.get(name, 1.0) for name in FACTORS})
    np.save("level.npy", np.float32(factors.get("file", 1)))
    os.environ["ICLJAX_LEVEL"] = str(factors.get("variable", 1))
    return np.prod([value for name, value in factors.items() if name != "metric"])


PLACES = ["global", "jitted", "metric", "file", "variable"]


@pytest.mark.slow
@settings(max_examples=3)
@given(st.dictionaries(st.sampled_from(PLACES), st.just(0.1), max_size=2))
@example({})
@example({"file": 0.1})
@example({"metric": 0.1})
@example({"jitted": 0.1, "variable": 0.1})
def test_rates_weights_watches_and_scores_follow_any_edit(workdir, factors):
    level, task, watch = edit(factors), Level(), Watch(at=(0,), prompts=2)
    options = {"learning_rate": 0.1, "rate_search": SEARCH, "watch": watch, "workdir": workdir}
    model = icljax.train(task, Constant(task=task), **options, **ONE_STEP)
    # One step of Adam moves the level by the rate, so the best rate is the level itself.
    assert model.spec.train.learning_rate == pytest.approx(level)
    assert model.predict([], [], [[0.0]]) == pytest.approx(level, rel=1e-3)
    for watched in (model, icljax.load(model.folder)):
        assert watched.history.score.tolist() == [pytest.approx(FACTORS["metric"] * level)]


def test_score_follows_each_edit_and_compiles_only_what_changed(workdir):
    task = Level()

    def error():
        zero = {"zero": icljax.learners.Zero(task=task)}
        return score(zero, Prompts(task=task, count=2), seed_keys(1)).of("zero").mean()

    for place in PLACES:
        edit({place: 3.0})
        assert error() == pytest.approx(3)
    compiled = set(programs._COMPILED.values())
    assert error() == pytest.approx(3) and set(programs._COMPILED.values()) == compiled


def test_programs_that_read_different_arguments_are_not_mixed_up():
    first, second = programs.Program(lambda a, b: a + 1), programs.Program(lambda a, b: b + 1)
    assert (first(1.0, 5.0), second(1.0, 5.0)) == (2, 6)


def test_a_patch_reads_the_variable_of_a_loop_anew(clean):
    x = np.random.default_rng(0).normal(size=(4, 2))
    y, errors = x.sum(axis=1), []

    def silence(heads):
        return heads.at[:, head].set(0)

    for head in range(2):
        wanted = clean.activations(x, y)["block0.heads"].copy()
        wanted[:, head] = 0
        found = clean.activations(x, y, patches={"block0.heads": silence})
        np.testing.assert_allclose(found["block0.heads"], wanted, atol=1e-6)
        results = icljax.evaluate(
            clean.patched({"block0.heads": silence}), prompts=4, references=False
        )
        errors.append(results.scores["icl"].mean())
    assert errors[0] != errors[1]


def test_a_data_set_keeps_its_own_copy():
    rows = np.ones(4)
    data = icljax.Dataset.of(rows)
    rows *= 10
    assert data.on_host.tolist() == [1] * 4
    with pytest.raises(ValueError, match="read-only"):
        data.on_host[0] = 2


class Fragile(Constant):
    """At the top rate, it breaks for seed 0 alone."""

    def init(self, key):
        unlucky = (
            jax.random.key_data(key)[0] == jax.random.key_data(icljax.core.stream(0, "init"))[0]
        )
        return {"level": jnp.zeros(()), "unlucky": 1.0 * unlucky}

    def predict(self, params, prompt, x_query):
        breaks = (jax.lax.stop_gradient(params["unlucky"]) > 0) & (params["level"] > 0.15)
        return params["level"] + jnp.where(breaks, jnp.nan, 0 * x_query[:, :1])


@pytest.mark.slow
def test_train_falls_back_to_a_lower_rate_if_a_seed_diverges(workdir):
    edit({"file": 3.0})
    task, options = Level(), ONE_STEP | {"steps": 2, "learning_rate": 0.1, "workdir": workdir}
    models = icljax.train(task, Fragile(task=task), seeds=2, rate_search=SEARCH, **options)
    assert [model.spec.train.learning_rate for model in models] == [0.1, 0.1]


LEAVES_ALONE = """
import logging, sys, warnings
def state():
    filters = [list(logging.getLogger(name).filters) for name in ("asyncio", "concurrent.futures")]
    return list(logging.root.handlers), sys.unraisablehook, warnings.showwarning, filters
before = state()
import icljax
task, size = icljax.tasks.Linear(dim=2, points=4), {"width": 8, "heads": 1, "layers": 1}
model = icljax.train(task, size, steps=1, batch_size=2, optimizer="adam", workdir=sys.argv[1])
icljax.evaluate(icljax.load(model.folder), prompts=4, references=False).to_frame()
assert state() == before, state()
"""


@pytest.mark.slow
def test_the_library_leaves_its_process_alone_and_works_with_warnings_as_errors(command, tmp_path):
    command(tmp_path, python=("-W", "error", "-c", LEAVES_ALONE)).finish()
