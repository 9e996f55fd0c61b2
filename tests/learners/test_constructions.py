"""Each construction against its equation in NumPy, on random prompts and in float64."""

import functools

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

from icljax import InputError, Prompt
from icljax.learners import CNP, MAML, Constructed, construct_matchnet
from icljax.learners.neural.constructions import Layer, relu_norm, relu_norm_error
from icljax.tasks import Prototype

ROWS = 7
STEP = {"kind": "maml", "layers": 0, "inner_steps": 1, "inner_loss": "squared", "inner_rate": 0.3}


@st.composite
def cases(draw):
    dim, classes = draw(st.sampled_from([(1, 2), (3, 4)]))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = draw(st.sampled_from([0.01, 1, 30])) * random.normal(size=(ROWS + 1, dim))
    y = np.eye(classes)[random.integers(classes, size=ROWS)]
    return Prototype(dim=dim, classes=classes), x, y, draw(st.integers(0, ROWS)), random


@functools.cache
def program(learner):
    return jax.jit(learner.predict)


def built(case, params=(), **fields):
    task, x, y, n, _ = case
    with jax.enable_x64(True):
        predict = program(Constructed(task=task, **fields))
        return np.asarray(predict(params, Prompt(x[:-1], y, n), x[-1:]))[0]


def dense(random, inputs, outputs):
    return {"kernel": random.normal(size=(inputs, outputs)), "bias": random.normal(size=outputs)}


@hypothesis.given(cases())
def test_matchnet_up_to_a_positive_scale(case):
    _, x, y, n, _ = case
    scale = np.abs(x[:n] @ x[-1]).sum() + x[-1] @ x[-1]
    want = x[:n] @ x[-1] @ y[:n] / scale
    np.testing.assert_allclose(built(case, algorithm="fixed_matchnet"), want, rtol=0, atol=1e-9)


@hypothesis.given(cases())
def test_protonet_exactly_and_with_a_relu_network(case):
    task, x, y, n, _ = case
    members = [x[:n][y[:n, c] == 1] for c in range(task.classes)]
    distances = np.array([np.linalg.norm(x[-1] - m.sum(0) / max(len(m), 1)) for m in members])
    want = -distances - 1e6 * np.array([len(m) == 0 for m in members])
    np.testing.assert_allclose(built(case), want, rtol=0, atol=1e-9)
    gaps = np.abs(built(case, directions=64) - want)
    assert (gaps <= relu_norm_error(task.dim, 64) * distances + 1e-9).all()


@hypothesis.given(cases())
def test_an_amortized_learner(case):
    task, x, y, n, random = case
    first, last = dense(random, 2 * task.dim + task.classes, 5), dense(random, 5, task.classes)
    features = np.append(x[-1], np.hstack([x[:n], y[:n]]).sum(axis=0) / max(n, 1))
    want = np.maximum(features @ first["kernel"] + first["bias"], 0) @ last["kernel"] + last["bias"]
    params = {"f": {"params": {"read_in": first, "read_out": last}}}
    got = built(case, params, algorithm=CNP(task=task, width=5, layers=1, encoder=False))
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-9)


@hypothesis.given(cases())
def test_a_gradient_step(case):
    task, x, y, n, random = case
    start = dense(random, task.dim, task.classes)
    theta, lifted = np.vstack([start["kernel"], start["bias"]]), np.insert(x, task.dim, 1, axis=1)
    theta = theta - 0.3 * lifted[:n].T @ (lifted[:n] @ theta - y[:n])
    got = built(case, {"params": {"read_out": start}}, algorithm=STEP)
    np.testing.assert_allclose(got, lifted[-1] @ theta, rtol=0, atol=1e-9)


def test_the_layer_is_equations_11_and_16(float64):
    p, q, z = np.random.default_rng(0).normal(size=(3, 4, 4))
    z[:, 2] = 0  # The paper's tokens are columns.
    scores = z.T @ q @ z
    sums = np.abs(scores).sum(axis=0)
    want = z + np.tanh(p @ z @ (scores / np.where(sums, sums, 1)))
    np.testing.assert_allclose(Layer(p, q, jax.numpy.tanh)(z.T).T, want, atol=1e-12)
    assert len(construct_matchnet(2, 3).layers) == 1


def test_the_bound_on_the_relu_norm_is_tight(float64):
    v = np.random.default_rng(0).normal(size=(2, 5000))
    errors = np.abs(relu_norm(2, 64)(v) / np.linalg.norm(v, axis=0) - 1)
    assert 0.99 < errors.max() / relu_norm_error(2, 64) <= 1 + 1e-9


def test_an_algorithm_with_no_construction_is_refused():
    with pytest.raises(InputError, match="algorithm: this 'maml' has no construction"):
        Constructed(task=Prototype(), algorithm=MAML(task=Prototype()))


@hypothesis.given(cases())
def test_a_gradient_step_on_a_relu_network(case):
    task, x, y, n, random = case
    first, last = dense(random, task.dim, 3), dense(random, 3, task.classes)

    def forward(x):
        hidden = np.maximum(x @ first["kernel"] + first["bias"], 0)
        return hidden, hidden @ last["kernel"] + last["bias"]

    params = {"params": {"read_in": dict(first), "read_out": dict(last)}}
    hidden, outputs = forward(x[:n])
    errors = outputs - y[:n]
    back = errors @ last["kernel"].T * (hidden > 0)
    for layer, inputs, slopes in ((first, x[:n], back), (last, hidden, errors)):
        layer["kernel"] = layer["kernel"] - 0.3 * inputs.T @ slopes
        layer["bias"] = layer["bias"] - 0.3 * slopes.sum(axis=0)
    got = built(case, params, algorithm=STEP | {"layers": 1, "width": 3})
    np.testing.assert_allclose(got, forward(x[-1])[1], rtol=1e-9, atol=1e-9)
