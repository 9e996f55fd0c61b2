"""The dense layers' product is `x @ w` under every transformation."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from jax.test_util import check_grads

from icljax.core.tracing import equations
from icljax.kernels.rows import rows_times


def normal(*shapes):
    generator = np.random.default_rng(0)
    return [jnp.asarray(generator.normal(size=shape)) for shape in shapes]


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        (((6, 3, 4), (4, 5)), (0, None)),
        (((3, 4, 6), (4, 5)), (2, None)),
        (((6, 0, 4), (4, 5)), (0, None)),
        (((3, 4), (4, 6, 5)), (None, 1)),
        (((6, 4), (6, 4, 5)), (0, 0)),
    ],
)
def test_any_axis_can_be_mapped(shapes, axes):
    operands = normal(*shapes)
    got, want = (jax.jit(jax.vmap(f, axes))(*operands) for f in (rows_times, jnp.matmul))
    chex.assert_trees_all_close(got, want, atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 5), (5, 4), (128, 130), (130, 128)])
@pytest.mark.parametrize("product", [rows_times, jax.vmap(rows_times, (0, None))])
def test_derivatives_match_finite_differences(product, shape, float64):
    x, w = normal((2, 3, shape[0]), shape)
    check_grads(product, (x, w), order=2)
    check_grads(lambda w: product(x, w), (w,), order=1)


def test_a_mapped_gradient_multiplies_only_matrices_at_the_precision_asked_for():
    @jax.jit
    def loss(w, x):
        with jax.default_matmul_precision("highest"):
            return jnp.sin(jax.vmap(rows_times, (0, None))(x, w)).sum()

    eqns = equations(jax.grad(loss, (0, 1)), *normal((4, 5), (6, 3, 4)))
    products = [eqn for eqn in eqns if eqn.primitive.name == "dot_general"]
    assert [[var.aval.ndim for var in eqn.invars] for eqn in products] == [[2, 2]] * 3
    assert {eqn.params["precision"][0] for eqn in products} == {jax.lax.Precision.HIGHEST}


@pytest.mark.parametrize("shape", [(128, 130), (130, 128)])
def test_gradients_of_wide_weights_can_be_mapped(shape):
    x, w, c = normal((2, 3, shape[0]), shape, (3, shape[1]))
    slopes = jax.jit(jax.vmap(jax.grad(lambda w, x: (rows_times(x, w) * c).sum()), (None, 0)))
    chex.assert_trees_all_close(slopes(w, x), np.einsum("bri,ro->bio", x, c), atol=1e-5)


@pytest.mark.parametrize(("shape", "rounding"), [((3, 6), 1e-5), ((300, 256), 1e-4)])
@pytest.mark.parametrize("split", [0, 1])
def test_either_operand_can_be_sharded(split, shape, rounding):
    mesh, (x, w) = Mesh(jax.devices(), "part"), normal((4, shape[0]), shape)
    specs = [PartitionSpec(), PartitionSpec()]
    specs[split] = sharded = PartitionSpec(*[None] * split, "part")
    product = jax.jit(
        jax.shard_map(rows_times, mesh=mesh, in_specs=tuple(specs), out_specs=sharded)
    )
    chex.assert_trees_all_close(product(x, w), x @ w, atol=rounding)
    slope = jax.grad(lambda w: product(x, w).sum())(w)
    chex.assert_trees_all_close(slope, x.T @ jnp.ones((4, shape[1])), atol=1e-5)
