"""Hyena, Mamba and hybrids: against other implementations, and as learners."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax.learners import InContext, count_parameters, sized
from icljax.models import Architecture, Attention, Hyena, Mamba, MixerLayer
from icljax.tasks import Linear, LinearDomains, TanhMap
from icljax.training import MetaMAML

KEY = jax.random.key(0)
HYENA, MAMBA = Hyena(filter_width=4, frequency=1), Mamba(state=2)
MIXERS = {
    "hyena": (HYENA.replace(order=3),),
    "hyena by fft": (HYENA.replace(convolution="fft"),),
    "mamba": (MAMBA,),
    "hybrid": (MAMBA.replace(mlp=True), Attention()),
    "attention with taps": (Attention(normaliser="linear", mlp=False, taps=2),),
}


def dense(file, name):
    layer = {"kernel": file[f"param/{name}.weight"].T}
    return layer | ({"bias": file[f"param/{name}.bias"]} if f"param/{name}.bias" in file else {})


def short(file, name):
    return {"taps": file[f"param/{name}.weight"][:, 0].T, "bias": file[f"param/{name}.bias"]}


def assert_matches(file, mixer, params):
    layer = MixerLayer(mixer, Architecture(width=16, heads=1, layers=1, tokens=64))
    params |= {"in": dense(file, "in_proj"), "out": dense(file, "out_proj")}

    @jax.jit
    def run(x, cotangent):
        output, pull = jax.vjp(jax.vmap(lambda x: layer.apply({"params": params}, x)), x)
        return output, *pull(cotangent)

    found = run(file["input"], file["output_cotangent"])
    for got, want in zip(found, (file["output"], file["input_gradient"]), strict=True):
        assert np.abs(got - want).max() < 1e-4 * min(1, np.abs(want).max())


@pytest.mark.parametrize(("order", "method"), [(2, "fft"), (2, "direct"), (3, "fft")])
def test_hyena_matches_the_authors(reference, order, method):
    file = np.load(reference / f"hyena_order{order}.npz")
    params = {f"filter{i}": dense(file, f"filter_fn.implicit_filter.{2 * i}") for i in range(4)} | {
        "short": short(file, "short_filter"),
        "skip": file["param/filter_fn.bias"],
        "frequency": file["param/filter_fn.implicit_filter.1.freq"][0],
    }
    assert_matches(file, Hyena(order=order, filter_width=8, convolution=method), params)


@pytest.mark.parametrize("backend", ["xla", pytest.param("interpret", marks=pytest.mark.slow)])
def test_mamba_matches_transformers(reference, backend):
    file = np.load(reference / "mamba_mixer.npz")
    params = {
        "short": short(file, "conv1d"),
        "select": dense(file, "x_proj"),
        "step": dense(file, "dt_proj"),
        "log_rates": file["param/A_log"].ravel(),
        "skip": file["param/D"],
    }
    assert_matches(file, Mamba(state=8, step_rank=2, backend=backend), params)


def test_mamba_starts_with_small_steps_and_no_mlp():
    model = InContext(task=Linear(), width=32, layers=1, mixers=(MAMBA,))
    block = jax.jit(model.init)(KEY)["params"]["block0"]
    steps = jax.nn.softplus(block["mixer"]["step"]["bias"])
    assert 0.001 <= steps.min() < 0.002 and 0.05 < steps.max() <= 0.1
    assert set(block) == {"mixer", "mixer_norm"}


def test_taps_that_pass_the_current_token_give_plain_attention():
    architecture = Architecture(width=4, heads=2, layers=1, tokens=5)
    plain, tapped = (MixerLayer(Attention(taps=taps), architecture) for taps in (None, 2))
    x = jax.random.normal(KEY, (5, 4))
    params = tapped.init(KEY, x)
    want = plain.apply(params, x)
    assert np.abs(tapped.apply(params, x) - want).max() > 0.1
    params["params"]["short"]["taps"] = jnp.array([[0.0] * 12, [1.0] * 12])
    chex.assert_trees_all_close(tapped.apply(params, x), want, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("mixers", [(Attention(),), *MIXERS.values()], ids=["attention", *MIXERS])
def test_no_prediction_depends_on_its_own_label_or_on_later_tokens(mixers):
    task = TanhMap(dim=2, points=6)
    model = InContext(task=task, width=8, heads=2, layers=len(mixers), mixers=mixers)

    @jax.jit
    def influences(key):
        prompt, params = task.sample(key).prompt, model.init(key)
        whole = model.prequential(params, prompt)
        cut = model.prequential(params, icljax.Prompt(prompt.x[:4], prompt.y[:4], 4))
        read = lambda x, y: model.prequential(params, prompt._replace(x=x, y=y))  # noqa: E731
        slopes = jax.jacfwd(read, (0, 1))(prompt.x, prompt.y)
        return whole[:4] - cut, *(jnp.abs(slope).max(axis=(1, 3)) for slope in slopes)

    padding, on_x, on_y = influences(KEY)
    rounding = 1e-6 if getattr(mixers[0], "convolution", "") == "fft" else 0
    assert np.triu(on_x, 1).max() <= rounding and np.triu(on_y).max() <= rounding
    assert (on_y[np.tri(6, k=-1, dtype=bool)] > rounding).all()
    assert np.abs(padding).max() < 1e-5


@pytest.mark.long
@pytest.mark.parametrize(
    "mixers", [*MIXERS.values(), (Attention(backend="interpret"),)], ids=[*MIXERS, "fused"]
)
def test_the_meta_gradient_matches_finite_differences(mixers, float64):
    task = LinearDomains(dim=2, points=4)
    model = InContext(task=task, width=4, heads=2, layers=len(mixers), mixers=mixers)
    objective = MetaMAML(inner_steps=2, inner_rate=0.05, support_tasks=2, query_tasks=2)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, KEY)
    params, line = (jax.tree.map(lambda w: 0.5 * rng.normal(size=w.shape), shapes) for _ in "ab")

    @jax.jit
    @jax.value_and_grad
    def along(t):
        return objective.loss(model, jax.tree.map(lambda w, d: w + t * d, params, line), KEY, 0)[0]

    chex.assert_trees_all_close(along(0.0)[1], (along(1e-6)[0] - along(-1e-6)[0]) / 2e-6, rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "budget"), [("hyena", 20_000), ("mamba", 9_500_000), ("hybrid", 60_000)]
)
def test_sizing_meets_the_budget(name, budget):
    model = sized(InContext(task=Linear(), layers=2, mixers=MIXERS[name]), budget)
    weights = jax.tree.leaves(jax.eval_shape(model.init, KEY))
    assert (
        count_parameters(model) == sum(w.size for w in weights) == pytest.approx(budget, rel=0.05)
    )


def test_a_budget_out_of_reach_is_refused():
    with pytest.raises(icljax.InputError, match="parameters: no width.*nearest has"):
        sized(InContext(task=Linear(), layers=1), 10)
