import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax import InputError, Learner
from icljax.runs import ModelSpec, Store
from icljax.runs.scalars import read_scalars
from icljax.tasks import Linear, LinearDomains
from icljax.training import Curriculum, MetaMAML, Plain, Train
from icljax.training.trainer import Trainer

KEY = jax.random.key(0)
TASK = LinearDomains(dim=3, points=8)
QUICK = Curriculum(stage_steps=2, first_dims=1, first_points=3, buckets=2)


class Fixed(Learner):
    """One weight vector, whatever the context."""

    def init(self, key):
        return jax.numpy.ones((self.task.dim, 1))

    def predict(self, params, prompt, x_query):
        return x_query @ params


def test_the_schedules_of_both_papers():
    linear, harder = Linear(dim=20, points=41), Linear(dim=20, points=101)
    sizes = [Curriculum().size(linear, step) for step in (0, 1999, 2000, 29_999, 30_000, 10**9)]
    assert sizes == [(5, 11), (5, 11), (6, 13), (19, 39), (20, 41), (20, 41)]
    assert Curriculum(first_points=26, points_a_stage=5).size(harder, 30_000) == (20, 101)
    wu = Curriculum(first_points=None, stage_steps=10_000)
    assert (wu.size(linear, 10_000), wu.steps(linear)) == ((6, 41), 150_000)
    assert Curriculum().steps(Linear(dim=100, points=41)) == 190_000


@given(st.integers(2, 30), st.integers(1, 7), st.integers(1, 5), st.integers(2, 40))
def test_buckets_hold_every_stage_and_change_no_size(first, more, buckets, points):
    task = Linear(dim=9, points=points)
    whole = Curriculum(stage_steps=2, first_points=first, points_a_stage=more, buckets=buckets)
    start, seen = 0, 0
    while start is not None:
        part, end = whole.bucket(task, start)
        assert end is None or end > start
        assert all(part.size(task, s) == whole.size(task, s) for s in range(start, end or 99))
        start, seen = end, seen + 1
    assert seen <= buckets


def test_buckets_change_no_loss():
    def losses(curriculum):
        trainer = Trainer(
            Fixed(task=TASK), Plain(curriculum=curriculum), Train(batch_size=4, optimizer="adam")
        )
        state = trainer.place(trainer.init(np.ones((3, 1), np.float32)))
        return trainer.advance(state, KEY, 0, 9)[1]

    assert QUICK.bucket(TASK, 0)[1] == 4
    chex.assert_trees_all_close(losses(QUICK), losses(QUICK.replace(buckets=1)), rtol=1e-5)


@pytest.mark.parametrize("objective", [Plain, MetaMAML])
def test_unused_dimensions_get_no_gradient(objective):
    loss = objective(curriculum=QUICK).bind(Fixed(task=TASK))
    gradient = jax.jit(jax.grad(lambda step, w: loss(w, KEY, step)[0], 1))
    used = [np.count_nonzero(gradient(step, np.ones((3, 1)))) for step in (0, 1, 2, 4, 99)]
    assert used == [1, 1, 2, 3, 3]


def at_step_2(objective):
    """The inputs and labels of that step's prompt, and the objective's loss on it."""

    def both():
        x, y, _ = TASK.sample(jax.random.split(KEY)[0], n=5, dims=2).prompt
        return x, y, objective.loss(Fixed(task=TASK), np.ones((3, 1)), KEY, 2)[0]

    return jax.device_get(jax.jit(both)())


@pytest.mark.slow
def test_scoring_the_last_row_only():
    x, y, loss = at_step_2(Plain(scored="last", curriculum=QUICK))
    chex.assert_trees_all_close(loss, (x[4].sum() - y[4, 0]) ** 2, rtol=1e-5)


def test_emphasis_weighs_rows_by_a_power_of_their_place():
    x, y, loss = at_step_2(Plain(emphasis=2, curriculum=QUICK))
    want = np.average((x[:5].sum(axis=1) - y[:5, 0]) ** 2, weights=[1, 4, 9, 16, 25])
    assert loss == pytest.approx(want, rel=1e-5)


@pytest.mark.slow
def test_a_pool_is_overfitted_and_validation_shows_it(tmp_path):
    task = Linear(dim=3, points=8)
    train = Train(steps=200, optimizer="adam", learning_rate=0.1, monitor=True, validation_size=64)
    spec = ModelSpec(task=task, model=Fixed(task=task), objective=Plain(pool=1), train=train)
    model = Store(tmp_path).get(spec)
    last = read_scalars(model.folder)[-1]
    assert last["loss"] < 0.01 and last["validation_loss"] > 2
    assert 0 < model.step_seconds < model.seconds


@pytest.mark.slow
def test_early_stopping_waits_for_the_curriculum(tmp_path):
    train = Train(steps=99, optimizer="adam", learning_rate=1e-30, patience=2, validate_every=2)
    slow = Plain(curriculum=QUICK.replace(stage_steps=10, buckets=1))
    spec = ModelSpec(task=TASK, model=Fixed(task=TASK), objective=slow, train=train)
    assert Store(tmp_path).get(spec).step == 30 + 3 * 2
    with pytest.raises(InputError, match="train.steps: the curriculum.*step 30"):
        spec.replace(train=Train(steps=30))
