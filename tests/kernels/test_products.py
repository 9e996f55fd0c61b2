"""Small products agree with NumPy's under every transformation, and never take a transpose."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from jax.test_util import check_grads

from icljax.kernels.products import products, spread
from icljax.training.costs import operations

A, B = (np.random.default_rng(0).normal(size=shape) for shape in ((2, 2, 3, 4), (2, 2, 4, 5)))


@pytest.mark.parametrize("axes", [(0, 0), (1, None), (None, 0), (0, 1)])
def test_any_axis_can_be_mapped(axes):
    a, b = (x[0] if axis is None else x for x, axis in zip((A, B), axes, strict=True))
    got, want = (jax.jit(jax.vmap(f, axes))(a, b) for f in (products, jnp.matmul))
    chex.assert_trees_all_close(got, want, atol=1e-5)


def test_derivatives_match_finite_differences(float64):
    check_grads(jax.jit(products), (A, B), order=2)


def test_a_gradient_counts_three_products_and_has_no_transposed_operand():
    gradient = jax.jit(jax.grad(lambda a, b: jnp.sin(products(a, b)).sum(), (0, 1)))
    assert operations(jax.make_jaxpr(gradient)(A, B).jaxpr)[0] == 3 * 2 * A.size * 5
    text = gradient.lower(A, B).as_text()
    assert re.findall(r"contracting_dims = (\[\d\] x \[\d\])", text) == ["[3] x [2]"] * 3


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_every_device_gives_the_same_values(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    a, b = jnp.asarray(A), jnp.asarray(B)
    chex.assert_trees_all_close(spread(a, 2), np.stack([A, A], axis=-1), atol=1e-6)
    chex.assert_trees_all_close(products(a, b), A @ B, atol=1e-5)


def test_a_shared_operand_gets_the_gradient_of_every_shard():
    split, mesh = PartitionSpec("part"), Mesh(jax.devices()[:2], "part")
    sharded = jax.shard_map(products, mesh=mesh, in_specs=(split, PartitionSpec()), out_specs=split)
    got, want = (jax.grad(lambda b, f=f: f(A, b).sum())(B[:1]) for f in (sharded, jnp.matmul))
    chex.assert_trees_all_close(got, want, atol=1e-5)
