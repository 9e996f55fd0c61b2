"""Any optax optimizer trains, is recognised, and resumes."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import icljax
from icljax import InputError
from icljax.launching import read_config
from icljax.launching.sweeps import build_experiment
from icljax.runs.checkpoints import Checkpoints
from icljax.training import Train


class Constant(icljax.Learner):
    """Its loss is ‖w − 1‖² on every prompt, so any optimizer's path is known."""

    def init(self, key):
        return {"w": jnp.array([0.0, 3.0])}

    def predict(self, params, prompt, x_query):
        return jnp.zeros((len(x_query), 1))

    def loss(self, params, prompt, key):
        return bowl(params)


def bowl(params):
    return jnp.sum((params["w"] - 1) ** 2)


def train(workdir, optimizer, **settings):
    task, settings = icljax.tasks.Linear(dim=1, points=2), {"clip": 0.0} | settings
    settings |= {"steps": 6, "batch_size": 2, "checkpoint_every": 3, "workdir": workdir}
    return icljax.train(task, Constant(task=task), optimizer=optimizer, **settings)


def by_hand(optimizer):
    optimizer, params = optax.with_extra_args_support(optimizer), {"w": jnp.array([0.0, 3.0])}

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(bowl)(params)
        updates, state = optimizer.update(
            grad, state, params, value=value, grad=grad, value_fn=bowl
        )
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(6):
        params, state = step(params, state)
    return params, state


def awkward():
    """Two links of one kind, counters that differ, a random key, and infinity in its state."""
    inner = optax.chain(
        optax.add_noise(0.1, 0.5, jax.random.key(0)),
        optax.trace(0.5),
        optax.lion(optax.linear_schedule(0.1, 0.01, 3), mu_dtype=jnp.bfloat16),
        optax.trace(0.9),
    )
    steps = optax.MultiSteps(inner, 2).gradient_transformation()
    return optax.chain(steps, optax.contrib.reduce_on_plateau(accumulation_size=100))


@pytest.mark.parametrize("make", [awkward, pytest.param(optax.lbfgs, marks=pytest.mark.slow)])
def test_it_follows_optax_and_resumes_to_the_same_bits(make, tmp_path):
    model = train(tmp_path, make())
    chex.assert_trees_all_close(model.params, by_hand(make())[0], atol=1e-5)
    last, halfway = Checkpoints(model.folder).paths()
    last.rename(tmp_path / "gone")
    again = train(tmp_path, make())
    assert again.folder == model.folder and halfway.exists()
    chex.assert_trees_all_equal(again.params, model.params)
    assert icljax.load(model.folder).spec == model.spec


def test_sgd_has_its_closed_form(tmp_path):
    model = train(tmp_path, "sgd", learning_rate=0.1, schedule="constant")
    assert model.params["w"] == pytest.approx(1 + np.array([-1, 2]) * 0.8**6)


@pytest.mark.slow
def test_a_schedule_free_optimizer_delivers_its_average(tmp_path):
    params, state = by_hand(optimizer := optax.contrib.schedule_free_sgd(0.1))
    wanted = optax.contrib.schedule_free_eval_params(state, params)
    model = train(tmp_path, optimizer, keep=[6])
    chex.assert_trees_all_close(model.params, model.at(6).params, wanted, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["lion", lambda rate: optax.sgd(rate, momentum=0.1)])
def test_a_name_or_a_function_takes_a_search_of_rates(optimizer, tmp_path):
    model = train(tmp_path, optimizer, learning_rate=0.03, rate_search=True, seeds=2)[0]
    assert model.spec.train.learning_rate > 0.03 and bowl(model.params) < 1


def test_each_optimizer_has_one_name_of_its_own():
    def every():
        return [
            optax.scale(0.1),
            optax.clip(0.1),
            optax.lion(1e-3),
            optax.lion(2e-3),
            optax.lion(1e-3, b1=0.8),
            optax.adam(1e-3),
            optax.nadam(1e-3),
            optax.adam(optax.cosine_decay_schedule(1e-3, 100)),
            optax.adam(optax.cosine_decay_schedule(1e-3, 200)),
            optax.adam(lambda step: 1e-3 / (step + 1)),
            optax.adam(lambda step: 1e-3 / (step + 2)),
            optax.MultiSteps(optax.adam(1e-3), 2),
            optax.MultiSteps(optax.adam(1e-3), 3),
            optax.inject_hyperparams(optax.adam)(1e-3),
            optax.inject_hyperparams(optax.yogi)(1e-3),
            optax.lion,
            "nadam",
        ]

    first, second = ([Train(optimizer=o).optimizer for o in every()] for _ in range(2))
    assert first == second and len({*first}) == len(first)


def test_a_config_takes_one_by_assignment_or_override():
    wanted, config = Train(optimizer=optax.lion(1e-3)).optimizer, read_config("train:smoke")
    config.train.optimizer = optax.lion(1e-3)
    overridden = read_config("train:smoke", {"train.optimizer": optax.lion(1e-3)})
    assert {build_experiment(c).train.optimizer for c in (config, overridden)} == {wanted}


@pytest.mark.parametrize(
    ("optimizer", "settings", "message"),
    [
        ("loin", {}, "Did you mean 'lion'"),
        (3, {}, "must be a name or an optax optimizer"),
        (optax.linear_schedule(1, 0, 5), {}, "is no optax optimizer"),
        (optax.sgd(0.1), {"learning_rate": 0.2}, "is inside the optimizer"),
        (optax.sgd(0.1), {"weight_decay": 0.2}, "serves only"),
        (optax.sgd(0.1), {"rate_search": True}, "cannot change the rate"),
    ],
)
def test_what_would_be_ignored_is_refused(optimizer, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path, optimizer, **settings)
