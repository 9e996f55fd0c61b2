"""No predictor is shown more than a model is, and none keeps what it learned elsewhere."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor

import icljax
from icljax.evaluation import Prompts, score, seed_keys
from icljax.tasks import AssociativeRecall, Linear, Prototype

LINEAR = Linear(dim=2, points=6)


class Peek(icljax.Learner):
    """It copies the label of the row `ahead` of the last example, but only after `at` examples."""

    ahead: int
    at: int

    def predict(self, params, prompt, x_query):
        label = jnp.where(prompt.n == self.at, prompt.y[self.at - 1 + self.ahead], 0)
        return jnp.tile(label, (len(x_query), 1))


@pytest.mark.parametrize(("task", "at"), [(LINEAR, 1), (LINEAR, 5), (Prototype(points=6), 3)])
def test_a_learner_that_peeks_at_any_one_length_is_refused(task, at):
    def scored(ahead):
        return score(
            {"": Peek(task=task, ahead=ahead, at=at)}, Prompts(task=task, count=64), seed_keys(1)
        )

    assert np.isfinite(scored(0).of("")).all()
    with pytest.raises(icljax.InputError, match="depend on their own labels"):
        scored(1)


def test_a_function_on_tokens_sees_only_the_ids():
    calls = []

    def note(x, y, x_query):
        calls.append((np.ravel(y).tolist(), [*np.ravel(x)[1:], *np.ravel(x_query)]))
        return np.zeros(1)

    task = AssociativeRecall(vocabulary=64, points=12, pairs=2)
    icljax.evaluate(note, task, prompts=4, references=False)
    assert len(calls) == 8 and all(labels == next_ids for labels, next_ids in calls)


def test_an_estimator_loses_its_earlier_fit():
    x = np.random.default_rng(0).normal(size=(20, 2))
    used = GradientBoostingRegressor(n_estimators=2, warm_start=True, random_state=0)
    rivals = {"used": used.fit(x, 100 + x[:, 0]), "new": clone(used)}
    found = icljax.evaluate(rivals, LINEAR, prompts=2, references=False).scores
    np.testing.assert_array_equal(found["used"], found["new"])
