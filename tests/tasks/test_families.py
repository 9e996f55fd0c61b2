"""The function families, against closed forms, SciPy's integrator and their own definitions."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import icljax
from icljax import tasks
from icljax.core import numbered
from icljax.runtime.programs import Program
from icljax.tasks.regression.garg import Tree
from icljax.tasks.wrappers import Wrapper

KEY = jax.random.key(0)
FAMILIES = {  # Episodes and texts are a user's own data, and have no `dim` to set.
    kind: cls
    for kind, cls in icljax.registered(icljax.Task).items()
    if not issubclass(cls, Wrapper | icljax.TokenTask | icljax.TableTask)
    and kind not in ("episodes", "text")
}
SYSTEMS = icljax.registered(tasks.Dynamics)


def draw(task, count, **options):
    sampler = Program(jax.vmap(lambda key: task.sample(key, **options)))
    return jax.device_get(sampler(numbered(KEY, count)))


@pytest.mark.long
@pytest.mark.parametrize("dim", [1, 10, 50, 100])
def test_every_sampler_is_finite_over_10000_tasks(dim):
    def largest(key):
        prompts = (
            cls(dim=max(dim, getattr(cls, "size", 1)), points=21).sample(key).prompt
            for cls in FAMILIES.values()
        )
        return jnp.array([jnp.abs(prompt.x).max() + jnp.abs(prompt.y).max() for prompt in prompts])

    found = Program(lambda keys: jax.lax.map(largest, keys, batch_size=50))(numbered(KEY, 10_000))
    assert {
        k for k, peak in zip(FAMILIES, np.max(found, 0), strict=True) if not peak < 200
    } == set()


@pytest.mark.long
@pytest.mark.parametrize(
    "task",
    [
        tasks.Linear(weights="unit", inputs="uniform"),
        tasks.NoisyLinear(noise=2),
        tasks.BareKernel(),
        tasks.BareKernel(inputs="gaussian", centres=3),
        tasks.SparseLinear(dim=8),
        tasks.ReluNetwork(hidden=10),
        tasks.DecisionTree(),
        tasks.GaussianKernel(dim=30),
        tasks.GaussianKernel(dim=2, inputs="gaussian", bandwidth=0.7),
    ],
    ids=lambda task: type(task).__name__,
)
def test_signal_power_is_the_error_of_predicting_zero(task):
    power = (draw(task, 8000).truth ** 2).mean(axis=(1, 2)) / task.signal_power
    assert abs(power.mean() - 1) < 4 * power.std() / len(power) ** 0.5 < 0.2


def test_the_kernel_task_has_its_stated_covariance():
    task, x = tasks.GaussianKernel(dim=3), np.random.default_rng(0).uniform(-1, 1, (4, 3))
    values = jax.vmap(task.truth, (0, None))(draw(task, 40_000).function, x)[..., 0]
    chex.assert_trees_all_close(values.T @ values / 40_000, task.prior_covariance(x, x), atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian_kernel", "polynomial_map", "logistic_map"])
def test_a_curriculum_stage_is_the_task_of_that_dimension(kind):
    narrow, wide = draw(FAMILIES[kind](dim=2), 4000), draw(FAMILIES[kind](dim=7), 4000, dims=2)
    assert not wide.prompt.x[..., 2:].any()
    assert np.std(wide.truth) == pytest.approx(np.std(narrow.truth), rel=0.06)
    assert np.std(wide.prompt.x[..., :2]) == pytest.approx(np.std(narrow.prompt.x), rel=0.03)


def test_sparse_and_unit_weights_stay_in_the_active_dimensions():
    sparse = draw(tasks.SparseLinear(dim=8), 200, dims=4).function
    unit = draw(tasks.Linear(dim=8, weights="unit"), 200, dims=4).function
    assert not sparse[:, 4:].any() and not unit[:, 4:].any()
    assert set(np.count_nonzero(sparse, axis=1)) == {3} and sparse[:, :4].any(axis=0).all()
    chex.assert_trees_all_close(np.linalg.norm(unit, axis=1), np.ones(200), atol=1e-5)


def test_a_tree_follows_the_signs():
    tree = Tree(jnp.array([0, 1, 2]), jnp.arange(4.0))
    x = jnp.array([[-1, -1, 9], [-1, 1, -9], [1, 9, -1], [1, -9, 1.0]])
    assert tasks.DecisionTree(dim=3, depth=2).truth(tree, x)[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_label_is_the_readout_of_the_next_state(kind):
    kicks = {"kick": 0} if kind in ("tanh_map", "polynomial_map") else {}
    (x, y, _), _, system = draw(SYSTEMS[kind](dim=6, points=300, **kicks), 16)
    assert np.abs(x).max() < 5
    if kind == "polynomial_map":  # Its states are reflected, so apply W to the features.
        features = np.concatenate([x, x**2, x**3, np.ones((16, 300, 1))], axis=-1)
        ahead = (features @ system.coefficients.mT)[:, :-1]
        # Reflection into [-1, 1] is the inverse sine of a sine.
        chex.assert_trees_all_close(
            np.sin(x[:, 1:] * np.pi / 2), np.sin(ahead * np.pi / 2), atol=1e-5
        )
        assert np.abs(x).max() <= 1
    else:
        ahead = x[:, 1:]
    chex.assert_trees_all_close(y[:, :-1], ahead @ system.readout[..., None], atol=1e-4)


EQUATIONS = {
    "duffing": (lambda t, s, a, b: [s[1], a * s[0] - b * s[0] ** 3], 1.5, 1, 0),
    "van_der_pol": (lambda t, s, m: [s[1], m * (1 - s[0] ** 2) * s[1] - s[0]], 1, 1.5, 0),
    "lorenz": (
        lambda t, s, r: [10 * (s[1] - s[0]), s[0] * (r - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]],
        0.15,
        8.5,
        np.array([0, 0, 24]),
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("kind", EQUATIONS)
def test_flows_match_scipy_and_stay_finite_far_out(kind):
    equation, time, scale, centre = EQUATIONS[kind]
    task = SYSTEMS[kind](dim=3 if kind == "lorenz" else 2, points=4)
    samples = draw(task, 64)
    for x, constants in zip(samples.prompt.x[:8], samples.function.coefficients, strict=False):
        end = solve_ivp(equation, (0, time), x[2] * scale + centre, args=constants[:, 0], rtol=1e-8)
        chex.assert_trees_all_close(x[3], (end.y[:, -1] - centre) / scale, atol=5e-3)
    far = (
        np.random.default_rng(0).normal(size=(64, 200, task.dim))
        * np.geomspace(1, 99, 200)[:, None]
    )
    assert np.abs(jax.jit(jax.vmap(task.truth))(samples.function, far)).max() < 30


@pytest.mark.slow
def test_a_pool_has_just_its_own_functions():
    small, large = (draw(tasks.Pooled(base=tasks.LinearDomains(), size=n), 300) for n in (4, 8))
    few, more = ({tuple(w) for w in sample.function} for sample in (small, large))
    assert (len(few), len(more)) == (4, 8) and few < more
    assert len(np.unique(small.prompt.x[:, 0, 0])) == 300


def test_the_bare_kernels_second_moments_match_its_samples():
    task, x = tasks.BareKernel(dim=2, centres=3), np.array([[0.0, 0.1], [0.9, -0.8], [-1, 0.3]])
    truth = Program(jax.vmap(task.truth, (0, None)))(draw(task, 20_000).function, x)[..., 0]
    np.testing.assert_allclose(task.prior_covariance(x, x), truth.T @ truth / 20_000, rtol=0.02)


def test_noisy_linear_gives_least_squares_its_published_error():
    (x, y, _), truth, _ = draw(tasks.NoisyLinear(dim=20, points=41), 4000)
    guesses = x[:, 40:] @ np.linalg.pinv(x[:, :40]) @ y[:, :40]
    assert np.mean(y**2) == pytest.approx(20, rel=0.03)
    # σ² (1 + d / (n − d − 1)), scaled by d / (d + σ²) and divided by d.
    assert np.mean((guesses - truth[:, 40:]) ** 2) / 20 == pytest.approx(39 / 19 / 21, rel=0.08)


def test_garg_et_als_trees_split_on_inactive_coordinates_too():
    for splits, last in (("active", 1), ("any", 5)):
        trees = draw(tasks.DecisionTree(dim=6, splits=splits), 20, dims=2).function
        assert trees.coordinates.max() == last
