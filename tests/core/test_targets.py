"""A new kind of label needs a `Target` and nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError, learners, tasks
from icljax.core import build, lower_is_better
from icljax.core.checks import at_most
from icljax.core.conformance import validate_prompts


def poisson_loss(log_rate, counts):
    return (jnp.exp(log_rate) - counts * log_rate)[:, 0]


class Counts(icljax.Target):
    metrics = {"poisson_loss": poisson_loss}

    def loss(self, prediction, y):
        return poisson_loss(prediction, y)

    def as_answers(self, predictions):
        return np.log(predictions[:, None])

    def shown(self, prompts):
        return prompts._replace(y=prompts.y.clip(max=2))

    def validate(self, prompts):
        if prompts.y.min() < 0:
            raise InputError("a count is negative.")

    def audit(self, prompts, truth):
        yield at_most("zeros", np.mean(prompts.y == 0), 0.5, "share of counts that are 0")


class Arrivals(icljax.Task):
    dim: int = 1
    points: int = 3
    count: float = 3.0

    target = Counts()

    def sample_function(self, key, domain, active):
        return jnp.asarray(self.count)

    def truth(self, count, x):
        return jnp.full((len(x), 1), count)


def test_a_target_decides_what_predictors_see_and_how_they_are_scored():
    def last_label(x, y, query):
        return y[-1:] if len(y) else [1.0]

    results = icljax.evaluate({"last": last_label}, Arrivals(), prompts=2, references=False)
    assert results.metric == "poisson_loss"
    np.testing.assert_allclose(results.scores["last"][0], [1, *[2 - 3 * np.log(2)] * 2], rtol=1e-4)


def test_a_target_refuses_and_audits_its_labels():
    with pytest.raises(InputError, match="a count is negative"):
        validate_prompts(Arrivals(count=-1))
    assert "zeros" in icljax.audit(Arrivals(count=0), 32).flags


@pytest.mark.parametrize("task", [Arrivals(), tasks.Prototype(), tasks.Recall(points=4)])
def test_every_target_has_a_blind_guess(task):
    guess = build(icljax.Learner, task.target.blind_guess, task=task)
    answers = jax.jit(lambda key: guess.prequential({}, task.sample(key).prompt))(jax.random.key(0))
    assert answers.shape == (task.points, task.target.outputs) and np.ptp(answers) == 0


def test_the_direction_of_a_metric():
    class Renamed(tasks.Prototype):
        metric_name = "top_two"

    assert not lower_is_better(Renamed()) and lower_is_better(Renamed(), "cross_entropy")
    assert lower_is_better(tasks.MarkovChain()) and not lower_is_better(tasks.Recall())
    assert lower_is_better(tasks.Linear())


def test_a_field_called_target_is_refused():
    class Aimed(tasks.Linear):
        target: float = 1.0

    with pytest.raises(InputError, match="target: .* rename it"):
        Aimed()


@pytest.mark.parametrize(
    ("task", "readers"),
    [(tasks.Recall(), {"icl"}), (tasks.TablePrior(classes=2), {"tabular", "mean"})],
)
def test_a_learner_refuses_inputs_that_it_cannot_read(task, readers):
    class Mine(icljax.Learner):
        predict = learners.Zero.predict

    Mine(task=task)
    for kind in ("icl", "tabular", "mean", "ridge", "protonet"):
        if kind in readers:
            build(icljax.Learner, kind, task=task)
        else:
            with pytest.raises(InputError, match="cannot read|needs rows in no order"):
                build(icljax.Learner, kind, task=task)
