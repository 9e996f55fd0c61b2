import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from icljax.core import numbered, stream
from icljax.learners import GaussianProcess
from icljax.runtime.devices import devices_for
from icljax.tasks import GaussianKernel
from icljax.training import DivergenceError, MetaMAML, Objective, Plain, Train
from icljax.training.loop import Progress, Run, Snapshot, advance
from icljax.training.model_batch import ModelBatch, shared_settings
from icljax.training.optimizers import optimizer, schedule
from icljax.training.trainer import Trainer

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("microbatch", "sizes", "steps"),
    [
        (None, {}, 5),  # A longer run would be compiled with more care, as the others are.
        pytest.param(1, {}, 2000, marks=pytest.mark.slow),
        pytest.param(2, {"width": 128}, 2000, marks=pytest.mark.slow),
    ],
)
def test_steps_match_a_plain_python_loop(spec, microbatch, sizes, steps):
    spec = spec.replace(model=spec.model.replace(**sizes))
    train = Train(
        steps=steps,
        batch_size=8,
        microbatch=microbatch,
        optimizer="adam",
        schedule="constant",
        clip=0,
    )
    trainer, params = Trainer(spec.model, Plain(), train), jax.jit(spec.model.init)(KEY)
    first = trainer.place(trainer.first_state(KEY, params))
    _, scalars = trainer.advance(first, KEY, 0, 5)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(first))

    adam = optax.adam(train.learning_rate)

    @jax.value_and_grad
    def loss(params, keys):
        return jax.vmap(lambda key: Plain().loss(spec.model, params, key, 0)[0])(keys).mean()

    @jax.jit
    def by_hand(params, state, step):
        value, grads = loss(params, numbered(jax.random.fold_in(KEY, step), 8))
        updates, state = adam.update(grads, state)
        return optax.apply_updates(params, updates), state, value, optax.tree.norm(grads)

    state = jax.jit(adam.init)(params)
    for step in range(5):
        params, state, value, norm = by_hand(params, state, step)
        assert scalars["loss"][step] == pytest.approx(float(value), rel=1e-4)
        assert scalars["grad_norm"][step] == pytest.approx(float(norm), rel=1e-4)


@pytest.mark.parametrize(("steps", "warmup"), [(1, 0.5), (9, 0), (40, 0.2), (5, 1)])
def test_the_schedule_is_that_of_optax(steps, warmup):
    rising = min(int(warmup * steps), steps - 1)
    wanted = optax.warmup_cosine_decay_schedule(3 / (rising + 1), 3, rising, steps)
    rate, every = schedule(Train(steps=steps, warmup=warmup, learning_rate=3)), np.arange(steps + 2)
    chex.assert_trees_all_close(rate(every), wanted(every), atol=1e-6)


def test_the_cosine_schedule():
    rate = schedule(Train(steps=110, warmup=1 / 11, learning_rate=2.0))
    assert 0 < rate(0) < rate(5) < rate(10)
    assert [rate(10), rate(60), rate(110)] == pytest.approx([2, 1, 0], abs=1e-6)


def first_update(grads, **settings):
    update = optimizer(Train(schedule="constant", learning_rate=1, **settings))
    params = jax.tree.map(jnp.ones_like, grads)
    return jax.jit(lambda grads: update.update(grads, update.init(params), params)[0])(grads)


def test_muon_orthogonalises_hidden_kernels_only():
    g = jax.random.normal(KEY, (16, 16)) * jnp.logspace(0, -1, 16)
    updates = first_update({"hidden": {"kernel": g}, "read_in": {"kernel": g}}, optimizer="muon")
    spectrum = np.linalg.svdvals(updates["hidden"]["kernel"])
    assert spectrum[0] / spectrum[12] < 2 < np.divide(*np.linalg.svdvals(g)[[0, 12]])
    assert np.allclose(jnp.sign(updates["read_in"]["kernel"]), -jnp.sign(g))


def test_adamw_decays_matrices_only():
    zeros = {"kernel": jnp.zeros((2, 2)), "bias": jnp.zeros(2)}
    updates = first_update(zeros, optimizer="adamw", weight_decay=0.1)
    chex.assert_trees_all_close(updates, zeros | {"kernel": jnp.full((2, 2), -0.1)})


def test_clipping_bounds_what_the_optimizer_sees():
    update = optimizer(Train(optimizer="adam", clip=0.5))
    grads = jnp.array([30.0, 40.0])
    state = update.update(grads, update.init(grads))[1]
    chex.assert_trees_all_close(optax.tree.get(state, "mu"), 0.1 * jnp.array([0.3, 0.4]))


class Drift(Objective):
    """Its gradient always raises θ, while its value is least at θ = 1."""

    broken_from: int = 10**6

    def loss(self, learner, params, key, step):
        value = jax.lax.stop_gradient((params - 1) ** 2 + params) - params
        return jnp.where(step + 1 >= self.broken_from, jnp.nan, value), {"theta": params}


def drift(spec, objective, **settings):
    train = Train(optimizer="adam", schedule="constant", learning_rate=0.1, **settings)
    trainer, first = Trainer(spec.model, objective, train), Progress()
    run = Run(train, lambda: Snapshot(trainer.init(jnp.zeros(())), first), seed=0)
    return run, [moved[run] for moved in advance(trainer, [run]) if moved.get(run)]


def test_early_stopping_returns_the_best_weights(spec):
    run, records = drift(spec, Drift(), patience=2, validate_every=5, validation_size=4)
    assert [record["step"] for record in records] == [5, 10, 15, 20]
    losses = [record["validation_loss"] for record in records]
    assert losses == pytest.approx([0.25, 0, 0.25, 1], abs=1e-3)
    assert records[0]["theta"] == pytest.approx(0.2, abs=1e-3)
    assert run.latest().params == pytest.approx(1, abs=1e-3)


def test_a_model_that_stops_early_stops_no_other(spec):
    train = Train(optimizer="adam", schedule="constant", patience=2, validate_every=5)
    trainer = ModelBatch(spec.model, Drift(), shared_settings(train.replace(validation_size=4)), 2)

    def start(rate):
        snapshot = Snapshot(trainer.init(jnp.zeros(())), Progress())
        return Run(train.replace(learning_rate=rate), lambda: snapshot, seed=0)

    runs = [start(rate) for rate in (0.1, 0.02, 0.05)]
    list(advance(trainer, runs))
    assert [run.progress.step for run in runs] == [20, 60, 30]
    assert [run.latest().params for run in runs] == pytest.approx([1, 1, 1], abs=1e-3)


def test_a_non_finite_loss_gives_its_step(spec):
    run, _ = drift(spec, Drift(broken_from=37))
    assert isinstance(run.failure, DivergenceError) and str(run.failure).endswith("step 37")


def test_streams_differ():
    keys = [stream(seed, name) for seed in (0, 1) for name in ("train 0", "train 1", "test")]
    assert len({tuple(jax.random.key_data(key).tolist()) for key in keys}) == 6


def test_factorisations_get_one_cpu_device(spec):
    assert len(devices_for(spec.model)) == 2
    assert len(devices_for(GaussianProcess(task=GaussianKernel()))) == 1


@pytest.mark.slow
def test_devices_that_share_one_domain_give_its_exact_meta_gradient(spec, float64):
    maml = MetaMAML(inner_steps=2, inner_rate=0.1, inner_clip=1, support_tasks=4, query_tasks=2)
    trainer = Trainer(spec.model, maml, Train(batch_size=1, optimizer="adam", clip=0))
    assert dict(trainer.mesh.shape) == {"batch": 1, "part": 2}
    rng, shapes = np.random.default_rng(0), jax.eval_shape(spec.model.init, KEY)
    params = jax.tree.map(lambda shape: rng.normal(0, 0.5, shape.shape), shapes)
    state, _ = trainer.advance(trainer.place(trainer.init(params)), KEY, 0, 1)

    (key,) = numbered(jax.random.fold_in(KEY, 0), 1)
    whole = jax.jit(jax.grad(lambda params: maml.loss(spec.model, params, key, 0)[0]))(params)
    shared = optax.tree.scale(10, optax.tree.get(state.optimizer, "mu"))
    chex.assert_trees_all_close(shared, whole, atol=1e-10, rtol=1e-10)
