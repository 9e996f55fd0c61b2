"""The recurrent family and attention's positions: three routes to one answer, and definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax.learners import InContext
from icljax.models import GLA, Attention, DeltaNet, GatedDeltaNet, Mamba2
from icljax.models.attention import relative_scores, rotated
from icljax.tasks import Linear

KEY = jax.random.key(0)
TASK = Linear(dim=2, points=19)
MIXERS = {
    "gla": GLA(),
    "mamba2": Mamba2(key_size=3),
    "deltanet": DeltaNet(taps=None, expansion=2),
    "gated_deltanet": GatedDeltaNet(),
    "rotary_window": Attention(positions="rotary", window=4),
    "relative": Attention(positions="relative", reach=5, normaliser="linear"),
}


def model(*mixers, task=TASK):
    sizes = {"width": 8, "heads": 2, "layers": len(mixers), "learned_positions": False}
    return InContext(task=task, mixers=mixers, **sizes)


@pytest.mark.parametrize("name", MIXERS)
def test_a_pass_a_tapped_pass_and_steps_agree(name):
    learner = model(MIXERS[name])

    @jax.jit
    def routes():
        params, prompt, backbone = learner.init(KEY), TASK.sample(KEY).prompt, learner.backbone
        params, tokens = jax.tree.map(lambda w: 2 * w, params), learner.tokenizer.tokens(prompt)
        step, start = (
            lambda state, token: backbone.step(params, state, token),
            backbone.init_state(19),
        )
        tapped = learner.activations(params, prompt)["output"]
        return learner.prequential(params, prompt), tapped, jax.lax.scan(step, start, tokens)[1]

    whole, tapped, stepped = routes()
    np.testing.assert_allclose(tapped, whole, atol=1e-4)
    np.testing.assert_allclose(stepped, whole, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", MIXERS)
def test_each_conforms_and_learns_regression_in_a_hybrid(name, tmp_path):
    learner = model(MIXERS[name], Attention(), task=Linear(dim=2, points=9)).replace(width=16)
    icljax.check(learner)
    trained = icljax.train(learner.task, learner, steps=300, learning_rate=0.01, workdir=tmp_path)
    assert icljax.evaluate(trained, references=False).scores["icl"][:, -1].mean() < 0.4


def test_state_sizes():
    def sizes(mixer):
        return [model(mixer, mixer).state_size(rows) for rows in (10, 1000)]

    assert sizes(Attention()) == [2 * 2 * 10 * 8, 2 * 2 * 1000 * 8]
    assert sizes(Attention(window=4)) == [2 * 2 * 4 * 8] * 2
    assert sizes(DeltaNet(taps=None, key_size=3)) == [2 * 3 * 8] * 2
    assert sizes(Mamba2(key_size=3)) == [2 * (3 * 16 + 3 * (6 + 16))] * 2


def test_a_window_shows_just_its_tokens():
    learner = model(Attention(window=3))

    @jax.jit
    def patterns():
        own = learner, learner.init(KEY)
        both, prompt = (own, icljax.analysis.ablated(own, [(0, 0)])), TASK.sample(KEY).prompt
        return [icljax.analysis.activations(*pair, prompt)["block0.attention"][0] for pair in both]

    distance = np.subtract.outer(np.arange(19), np.arange(19))
    for pattern in patterns():
        np.testing.assert_array_equal(pattern > 0, (distance >= 0) & (distance < 3))


def test_positions_follow_their_definitions():
    random = np.random.default_rng(0)
    q, table = random.normal(size=(1, 7, 2, 4)), random.normal(size=(3, 4))
    distance = np.subtract.outer(np.arange(7), np.arange(7))
    want = np.einsum("bihd,ijd->bhij", q, table[distance.clip(0, 2)])
    np.testing.assert_allclose(
        np.tril(jax.jit(relative_scores)(q, table)), np.tril(want), atol=1e-5
    )
    turned = (q[..., :2] + 1j * q[..., 2:]) * np.exp(1j * np.arange(7)[:, None, None] * [1, 0.01])
    want = np.concatenate([turned.real, turned.imag], axis=-1)
    np.testing.assert_allclose(jax.jit(rotated)(q, jnp.arange(7)), want, atol=1e-5)


def test_options_that_do_not_combine_are_refused():
    with pytest.raises(icljax.InputError, match="no window or relative"):
        Attention(window=4, backend="pallas")
    with pytest.raises(icljax.InputError, match="has no order"):
        model(Attention(positions="rotary")).replace(encoding="set")
    with pytest.raises(icljax.InputError, match="3 heads do not divide"):
        model(GLA()).replace(heads=3)
