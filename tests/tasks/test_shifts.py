import collections
import functools

import chex
import jax
import numpy as np
import pytest

from icljax import InputError, Task, tasks
from icljax.core import build, numbered, to_plain
from icljax.evaluation import curves
from icljax.evaluation.conditions import Prompts
from icljax.learners import Bayes, InContext
from icljax.runs import ModelSpec
from icljax.training import MetaMAML

KEY = jax.random.key(0)
TASK = tasks.Linear(dim=4, points=7)
Asked = collections.namedtuple("Asked", "prompt queries truth")


@functools.cache
def asked(*shifts):
    task = functools.reduce(lambda task, shift: shift.apply(task), shifts, TASK)
    prompt, _, queries, truth = jax.jit(jax.vmap(Prompts(task=task, count=1).ask))(
        numbered(KEY, 500)
    )
    return jax.device_get(
        Asked(prompt, None if queries is None else queries[:, :, 0], truth[:, :, 0])
    )


def weights():
    x, y, _ = asked().prompt
    return np.linalg.pinv(x.astype(float)) @ y


def test_scalings_compose_on_the_same_prompts():
    plain, shifted = asked(), asked(tasks.ScaleInputs(), tasks.ScaleFunction(factor=3))
    chex.assert_trees_all_close(shifted.prompt.x, 2 * plain.prompt.x)
    chex.assert_trees_all_close(shifted.prompt.y, 6 * plain.prompt.y, atol=1e-5)


def test_noises_add_up_and_leave_the_truth_alone():
    noises = (tasks.LabelNoise(deviation=0.3), tasks.InputNoise(), tasks.LabelNoise(deviation=0.4))
    plain, noisy = asked(), asked(*noises, tasks.InputNoise())
    chex.assert_trees_all_close(noisy.truth, plain.truth, atol=1e-6)
    assert np.std(noisy.prompt.y - plain.truth) == pytest.approx(0.5, rel=0.04)
    assert np.std(noisy.prompt.x - plain.prompt.x) == pytest.approx(0.02**0.5, rel=0.03)


@pytest.mark.parametrize(
    ("spectrum", "scales"), [("skewed", [1 / 4, 1 / 3, 1 / 2, 1]), ("subspace", [0, 0, 1, 1])]
)
def test_covariance_has_its_spectrum(spectrum, scales):
    moved = asked(tasks.Covariance(spectrum=spectrum)).prompt
    maps = np.linalg.pinv(asked().prompt.x.astype(float)) @ moved.x
    wanted = np.array(scales) * 2 / np.linalg.norm(scales)
    chex.assert_trees_all_close(np.linalg.eigvalsh(maps), np.tile(wanted, (500, 1)), atol=1e-4)
    chex.assert_trees_all_close(maps.mean(0), np.eye(4) * wanted.mean(), atol=0.08)
    chex.assert_trees_all_close(moved.y, moved.x @ weights(), atol=1e-4)


@pytest.mark.parametrize(("query", "agreement"), [("opposite", 0), ("anywhere", 0.5)])
def test_orthants(query, agreement):
    (x, _, _), queries, truth = asked(tasks.Orthant(query=query))
    assert (np.sign(x) == np.sign(x[:, :1])).all() and abs(np.sign(x).mean()) < 0.1
    assert np.mean(np.sign(queries) == np.sign(x)) == pytest.approx(agreement, abs=0.02)
    chex.assert_trees_all_close(truth, queries @ weights(), atol=1e-4)


def test_an_orthogonal_query_keeps_its_norm():
    (x, _, _), queries, _ = asked(tasks.OrthogonalQuery())
    assert x.shape == (500, 4, 4)
    assert np.abs(np.tril(queries @ x.mT, -1)).max() < 1e-4
    chex.assert_trees_all_close(*np.linalg.norm([queries, x], axis=-1), rtol=1e-4)


def test_a_repeated_query_comes_from_its_own_context():
    (x, _, _), queries, _ = asked(tasks.RepeatedQuery())
    sources = (queries[:, :, None] == x[:, None]).all(axis=-1).mean(axis=0)
    wanted = np.tri(7, k=-1)[1:] / np.arange(1, 7)[:, None]
    chex.assert_trees_all_close(sources[1:], wanted, atol=0.07)
    assert not np.triu(sources)[1:].any()


@pytest.mark.slow
def test_scoring_asks_the_shifted_queries():
    rule = Bayes(task=TASK)
    known, unknown = (
        curves(rule, rule.init(KEY), KEY, 1000, shift.apply(TASK)).mean(axis=0)
        for shift in (tasks.RepeatedQuery(), tasks.OrthogonalQuery())
    )
    assert known[1:].max() < 1e-6
    chex.assert_trees_all_close(unknown, np.ones(4), atol=0.25)


def test_nested_shifts_survive_a_config():
    task = tasks.LongerContext().apply(tasks.LabelNoise().apply(tasks.Pooled(base=TASK)))
    assert (task.dim, task.points, task.noise) == (4, 13, 0.25)
    assert build(Task, to_plain(task)) == task


def test_what_makes_no_sense_is_refused():
    with pytest.raises(InputError, match="break up a trajectory.*uniform"):
        tasks.ScaleInputs().apply(tasks.Lorenz())
    with pytest.raises(InputError, match="two dimensions"):
        tasks.OrthogonalQuery().apply(tasks.Linear(dim=1))
    repeated = tasks.RepeatedQuery().apply(TASK)
    with pytest.raises(InputError, match="must come before"):
        tasks.ScaleInputs().apply(repeated)
    with pytest.raises(InputError, match="do not combine"):
        tasks.RepeatedQuery().apply(tasks.InputNoise().apply(TASK))
    with pytest.raises(InputError, match="no domains"):
        MetaMAML().check_training(tasks.Pooled(base=tasks.LinearDomains()), 10)
    with pytest.raises(InputError, match="Train on its base"):
        ModelSpec(task=repeated, model=InContext(task=repeated))
