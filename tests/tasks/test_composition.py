"""Shifts, pools and mixtures keep whatever a user's task does."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError, Prompt, Task, tasks
from icljax.core import Sample, lower_is_better, numbered
from icljax.evaluation import Prompts, references
from icljax.tasks.wrappers import Composite

KEY = jax.random.key(0)
LINEAR = tasks.Linear(dim=2, points=5)


class Raised(tasks.Linear):
    def sample(self, key, domain=None, **sizes):
        plain = super().sample(key, domain, **sizes)
        return plain._replace(prompt=plain.prompt._replace(y=plain.prompt.y + 100))


@pytest.mark.parametrize(
    "wrap",
    [
        tasks.ScaleInputs(factor=2).apply,
        lambda task: tasks.Pooled(base=task, size=3),
        lambda task: tasks.ScaleFunction().apply(tasks.Pooled(base=task, size=3)),
        lambda task: tasks.Pooled(base=tasks.InputNoise().apply(task), size=3),
        lambda task: tasks.ScaleInputs().apply(tasks.Mixture(tasks=(task, task))),
        lambda task: tasks.Pooled(base=tasks.Mixture(tasks=(task, task)), size=3),
    ],
)
def test_a_subclasss_own_sample_is_never_skipped(wrap):
    plain, raised = (jax.jit(wrap(task).sample)(KEY) for task in (LINEAR, Raised(dim=2, points=5)))
    chex.assert_trees_all_close(raised.prompt.y, plain.prompt.y + 100, atol=1e-4)
    assert not np.allclose(plain.prompt.y, LINEAR.sample(KEY).prompt.y)


def test_a_shift_that_could_change_nothing_is_refused():
    class Whole(tasks.Linear):
        def sample(self, key, domain=None, **sizes):
            x = jax.random.normal(key, (self.points, self.dim))
            return Sample(Prompt(x, x[:, :1], self.points), x[:, :1], None)

    with pytest.raises(InputError, match="never calls sample_inputs"):
        tasks.ScaleInputs().apply(Whole())


def test_shipped_tasks_that_override_sample_take_pools_and_shifted_queries():
    noisy = tasks.NoisyLinear(dim=2, points=4)
    assert Prompts(task=tasks.Orthant().apply(noisy), count=2).task.separate_queries
    assert tasks.Pooled(base=tasks.Episodes()).points == 50  # As when it is loaded with no images.
    with pytest.raises(InputError, match="a table has no function"):
        tasks.LongerContext().apply(tasks.Mixture(tasks=(tasks.TablePrior(),)))


def test_an_error_is_relative_only_while_the_signal_power_is_known():
    for cls in icljax.registered(tasks.Regression).values():
        assert not cls.__module__.startswith("icljax") or cls().metric_name == "relative_error"
    assert Raised().metric_name == "normalised_error"


def test_a_wrapper_forwards_every_member_of_a_task():
    assert {name for name in vars(Task) if not name.startswith("_")} <= {
        *vars(Composite),
        *("family", "dim", "points", "noise"),
    }


@pytest.mark.parametrize(
    ("shift", "kept"),
    [
        (tasks.ScaleInputs(), True),
        (tasks.LabelNoise(), True),
        (tasks.RepeatedQuery(), True),
        (tasks.ScaleFunction(), False),
        (tasks.InputNoise(), False),
    ],
)
def test_a_shift_keeps_the_bayes_rule_only_where_it_is_still_optimal(shift, kept):
    shifted = shift.apply(LINEAR)
    assert ("bayes" in shifted.references) == kept
    assert "least_squares" in shifted.references


def test_the_kept_bayes_rule_is_the_posterior_mean_of_the_shifted_task():
    task = tasks.LabelNoise(deviation=0.5).apply(tasks.ScaleInputs().apply(LINEAR))
    rule, params = references(task)["bayes"]
    x, y, _ = prompt = task.sample(KEY).prompt
    variance = LINEAR.signal_power / 2
    w = np.linalg.solve(x[:4].T @ x[:4] + 0.25 / variance * np.eye(2), x[:4].T @ y[:4])
    chex.assert_trees_all_close(rule.prequential(params, prompt)[4], x[4] @ w, rtol=1e-4)


def test_a_target_of_ones_own_gives_the_loss_and_the_metrics():
    def hits(answers, labels):
        return (jnp.abs(answers - labels) < 0.5).all(axis=-1).astype(float)

    class Medians(icljax.Values):
        metrics = {"hits": hits}
        higher_is_better = ("hits",)

        def loss(self, prediction, y):
            return jnp.abs(prediction - y).sum(axis=-1)

    class Pairs(Task):
        @property
        def target(self):
            return Medians(outputs=2)

        def sample_function(self, key, domain, active):
            return active

        def truth(self, w, x):
            return x * w

    task = tasks.ScaleInputs().apply(Pairs(dim=2, points=4))
    zero, prompt = icljax.learners.Zero(task=task), task.sample(KEY).prompt
    assert zero.loss({}, prompt, KEY) == pytest.approx(np.abs(prompt.y).sum(axis=1).mean())
    assert (task.target.outputs, task.metric_name, lower_is_better(task)) == (2, "hits", False)
    exact = icljax.evaluate({"exact": lambda x, y, q: q}, task, prompts=2, references=False)
    assert exact.scores["exact"].all()


def test_a_data_set_is_an_argument_of_the_compiled_program():
    class Rows(tasks.Linear):
        data: str = ""

        def sample_inputs(self, key, function):
            return jax.random.choice(key, self.data.arrays, (self.points,))

    table = np.random.default_rng(0).normal(size=(50_000, 2)).astype("f")
    task = Rows(dim=2, points=4, data=icljax.Dataset.of(table))
    program = icljax.runtime.programs.Program(jax.vmap(task.sample), task)
    assert len(program.lower(numbered(KEY, 2)).as_text()) < table.nbytes / 4
    assert np.isin(program(numbered(KEY, 2)).prompt.x, table).all()
    assert task != task.replace(data=icljax.Dataset.of(table + 1))


def test_a_mixture_keeps_the_metric_of_a_target_that_its_tasks_share():
    class Signs(icljax.Values):
        metrics = {"same_sign": lambda answers, labels: (answers * labels > 0)[:, 0]}
        higher_is_better = ("same_sign",)

    class Signed(tasks.Linear):
        target = property(lambda self: Signs())

    shared = tasks.Mixture(tasks=(Signed(), Signed(noise=1.0)))
    assert (shared.metric_name, lower_is_better(shared)) == ("same_sign", False)
    mixed = tasks.Mixture(tasks=(Signed(), tasks.Linear()))
    assert (mixed.metric_name, lower_is_better(mixed)) == ("squared_error", True)


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_each_task_of_a_shifted_mixture_keeps_its_noise(noise):
    parts = tasks.Linear(dim=2, points=50), tasks.Linear(dim=2, points=50, noise=1.0)
    shifted = tasks.ScaleInputs().apply(tasks.Mixture(tasks=parts))
    prompt, truth, (which, _) = jax.jit(jax.vmap(shifted.sample))(numbered(jax.random.key(0), 200))
    assert (prompt.y - truth)[which == noise].std() == pytest.approx(noise, abs=0.05)


def test_a_mixture_has_missing_cells_if_any_of_its_tasks_has():
    whole, gappy = tasks.TablePrior(missing=0), tasks.TablePrior(missing=1)
    assert tasks.Mixture(tasks=(whole, gappy)).missing_cells
    assert not tasks.Mixture(tasks=(whole, whole)).missing_cells
