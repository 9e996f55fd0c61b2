import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from icljax import InputError
from icljax.analysis import activations, probe, read_outs
from icljax.core import numbered, stream
from icljax.learners import InContext
from icljax.reporting import plot_probes
from icljax.tasks import Linear

TASK = Linear(dim=2, points=5)


def fitted(**fields):
    learner = InContext(task=TASK, width=8, heads=2, layers=2, encoding="interleaved", **fields)
    return learner, jax.jit(learner.init)(jax.random.key(0))


@pytest.mark.long
def test_a_probe_finds_what_the_tokens_hold_and_nothing_else():
    def embedding(target, **options):
        return probe(fitted(layer_norm=False), target, prompts=256, **options).model[0].mean

    def two_inputs(sample):
        return sample.prompt.x[0] - 2 * sample.prompt.x[2]

    assert embedding(two_inputs) == pytest.approx(1, abs=1e-3)
    assert embedding(two_inputs, pooled=False) < 0.05
    # The label is a token too, but it comes after its query. A fit to noise scores below zero.
    assert embedding("label") < 0.05


@pytest.mark.slow
def test_the_control_is_scored_on_the_same_prompts():
    found = probe(model := fitted(), "function", control=model, prompts=32)
    assert found.model == found.control and len(found.model) == 3
    assert probe(model, "function", prompts=32).control != found.model
    assert [len(line.get_xdata()) for line in plot_probes(found).lines] == [3, 3]
    with pytest.raises(InputError, match="vary between prompts"):
        probe(model, lambda sample: sample.prompt.n, prompts=32)


def test_a_read_out_is_the_least_squares_fit_to_its_layer():
    model = fitted()
    samples = jax.jit(jax.vmap(TASK.sample))(numbered(stream(0, "read-out"), 64))
    found = jax.jit(jax.vmap(lambda prompt: activations(*model, prompt)))(samples.prompt)
    x = np.reshape(jax.nn.standardize(found["block0.residual"][:, ::2]), (-1, 8))
    want = LinearRegression().fit(x[:, 1:], samples.truth.ravel()).predict(x[:, 1:])

    def answers(learner, params):
        return jax.jit(jax.vmap(learner.prequential, (None, 0)))(params, samples.prompt).ravel()

    np.testing.assert_allclose(answers(*read_outs(model, prompts=64)["layer 1"]), want, atol=5e-3)
    lens = read_outs(model, fit=False)["layer 2"]
    np.testing.assert_allclose(answers(*lens), found["output"].ravel(), atol=1e-5)
