"""A learner gives a loss for each row, and the objective weighs the rows."""

import jax
import numpy as np
import pytest

from icljax import InputError, Prompt
from icljax.learners import Mean, Zero
from icljax.tasks import Linear
from icljax.training import Plain

KEY, TASK = jax.random.key(0), Linear(dim=2, points=5)


@pytest.mark.parametrize(
    ("objective", "weights"),
    [
        (Plain(), [1, 1, 1, 1, 1]),
        (Plain(emphasis=2), [1, 4, 9, 16, 25]),
        (Plain(scored="last"), [0, 0, 0, 0, 1]),
    ],
)
def test_every_weighing_keeps_a_learners_own_loss(objective, weights):
    class Penalised(Zero):
        def loss(self, params, prompt, key):
            return super().loss(params, prompt, key) + 1000

    y = TASK.sample(jax.random.split(KEY)[0]).prompt.y[:, 0]
    loss, _ = objective.loss(Penalised(task=TASK), {}, KEY, 0)
    assert loss == pytest.approx(1000 + np.average(y**2, weights=weights), rel=1e-6)


def test_a_loss_that_ignores_the_weights_is_refused_with_them():
    class Blind(Mean):
        def loss(self, params, prompt, key):
            return (prompt.y**2).mean()

    assert Plain().loss(Blind(task=TASK), {}, KEY, 0)[0] > 0
    with pytest.raises(InputError, match="ignores prompt.weights"):
        Plain(emphasis=1).loss(Blind(task=TASK), {}, KEY, 0)


def test_a_prompt_keeps_its_scored_rows_and_still_unpacks_in_three():
    x, y, n = TASK.sample(KEY).prompt
    prompt = Prompt(x, y, n, scored=np.array([0.0, 1, 0, 1, 1]))
    _, _, count = through = jax.jit(lambda p: p.first(4).zero_padded())(prompt)
    assert (count, through.weights.tolist()) == (4, [0, 1, 0, 1, 0])
    assert Zero(task=TASK).loss({}, through, KEY) == pytest.approx(
        (y[1, 0] ** 2 + y[3, 0] ** 2) / 2
    )
