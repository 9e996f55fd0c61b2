import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.analysis import ablated, activations, head_scores, patched
from icljax.learners import InContext, LeastSquares, LoRA
from icljax.models import Attention, Hyena, Mamba, Mixer
from icljax.runs import ModelSpec, Trained
from icljax.tasks import Linear

TASK = Linear(dim=2, points=5)
PROMPT, OTHER = (TASK.sample(jax.random.key(i)).prompt for i in range(2))
read = jax.jit(activations, static_argnums=0)


class RunningMean(Mixer):
    def __call__(self, layer, x):
        sums = layer.tap("sums", jnp.cumsum(layer.architecture.dense(x.shape[1], "in")(x), axis=0))
        return sums / jnp.arange(1, len(x) + 1)[:, None]


def fitted(**fields):
    learner = InContext(task=TASK, **{"width": 8, "heads": 2, "layers": 2} | fields)
    return learner, jax.jit(learner.init)(jax.random.key(0))


def trained(**fields):
    learner, params = fitted(**fields)
    return Trained(ModelSpec(task=TASK, model=learner), params, None, 0, 0.0, "")


def with_patches(model, patches, prompt=PROMPT):
    return read(*patched(*model, patches), prompt)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "own"),
    [
        ({"encoding": "interleaved"}, {"attention": (2, 10, 10), "mlp": (10, 32)}),
        ({"mixers": Attention(normaliser="linear")}, {"attention": (2, 5, 5), "heads": (5, 2, 4)}),
        ({"mixers": Mamba(state=3)}, {"state": (5, 16, 3)}),
        ({"mixers": Hyena(filter_width=4)}, {"filter0": (5, 8), "convolved0": (5, 8)}),
        ({"mixers": RunningMean()}, {"sums": (5, 8)}),
    ],
)
def test_reading_changes_no_answer_and_every_name_can_be_replaced(fields, own):
    learner, params = model = fitted(**fields)
    found = read(*model, PROMPT)
    assert {name: found[f"block1.{name}"].shape for name in own} == own
    chex.assert_trees_all_close(
        found["output"], jax.jit(learner.prequential)(params, PROMPT), atol=1e-5
    )
    parts = sum(v for name, v in found.items() if name.endswith("_output") or name == "embedding")
    chex.assert_trees_all_close(found["block1.residual"], parts, atol=1e-5)

    def output(scales):
        patches = {name: lambda x, s=scales[name]: s * x for name in scales}
        return (activations(*model, PROMPT, patches)["output"] ** 2).sum()

    slopes = jax.jit(jax.grad(output))(dict.fromkeys(found, 1.0))
    assert all(abs(slope) > 1e-9 for slope in slopes.values())


def test_a_patched_residual_stream_brings_the_other_prompts_answers():
    model = fitted(encoding="interleaved")
    source = read(*model, OTHER)
    found = with_patches(model, {"block0.residual": source["block0.residual"]})
    chex.assert_trees_all_close(found["output"], source["output"], atol=1e-6)


def test_ablating_a_head_is_zeroing_its_rows_of_the_output_matrix():
    learner, params = fitted()
    edited = jax.tree.map(np.array, params)
    edited["params"]["block0"]["mixer"]["out"]["kernel"][4:] = 0
    _, without = patched(learner, params, {"block0.heads": lambda heads: heads.at[:, 1].set(0)})
    predict, queries = jax.jit(learner.predict), jnp.tile(OTHER.x, (2, 1))
    want = predict(edited, PROMPT.first(3), queries)
    chex.assert_trees_all_close(predict(without, PROMPT.first(3), queries), want, atol=1e-5)


def test_a_change_to_a_recurrent_state_reaches_later_tokens():
    model = fitted(mixers=Mamba(state=3), layers=1)
    before = read(*model, PROMPT)
    after = with_patches(model, {"block0.state": lambda h: h.at[2].add(1)})
    rates = jnp.exp(model[1]["params"]["block0"]["mixer"]["log_rates"]).reshape(16, 3)
    decays = np.exp(-np.cumsum(before["block0.step_sizes"][3:], axis=0)[..., None] * rates)
    want = np.concatenate([np.zeros((2, 16, 3)), np.ones((1, 16, 3)), decays])
    chex.assert_trees_all_close(after["block0.state"] - before["block0.state"], want, atol=1e-5)


@pytest.mark.long
def test_the_pure_form_maps_over_prompts_and_sees_through_adapters():
    learner, params = fitted(layers=13, width=2, heads=1)  # So deep that training loops its blocks.
    lora = LoRA(rank=1)
    adapted = lora.attach(learner), lora.extend(jax.random.key(1), learner, params)
    both = jax.tree.map(lambda *parts: jnp.stack(parts), PROMPT, OTHER)
    found = jax.jit(jax.vmap(lambda prompt: activations(*adapted, prompt)["output"]))(both)
    chex.assert_trees_all_close(found[1], jax.jit(learner.prequential)(params, OTHER), atol=1e-3)


@pytest.mark.parametrize(("encoding", "tokens"), [("interleaved", 8), ("set", 4)])
def test_a_model_takes_plain_arrays_and_a_query(encoding, tokens):
    model, (x, y, _) = trained(encoding=encoding), PROMPT
    found = model.activations(x[:3], y[:3, 0], x[4:])
    assert found["block0.attention"].shape == (2, tokens, tokens)
    assert (next(iter(found)), list(found)[-1]) == ("embedding", "output")
    np.testing.assert_allclose(found["block1.attention"].sum(axis=2), 1, 1e-5)
    np.testing.assert_allclose(found["output"][-1], model.predict(x[:3], y[:3, 0], x[4:]), 1e-4)


@pytest.mark.parametrize(
    ("patches", "message"),
    [
        ({"block0.atention": 0}, "Did you mean 'block0.attention'"),
        ({"block0.mlp": np.zeros((4, 32))}, r"an array of \[5, 32\]"),
        ({"block0.mlp": "zero"}, "numbers or a function"),
        (["block0.mlp"], "a dict by name"),
    ],
)
def test_a_bad_patch_is_named(patches, message):
    with pytest.raises(InputError, match=message):
        trained().activations(PROMPT.x, PROMPT.y[:, 0], patches=patches)


def test_a_learner_without_blocks_is_refused():
    with pytest.raises(InputError, match="no taps to look into"):
        activations(LeastSquares(task=TASK), {}, PROMPT)


@pytest.mark.slow
def test_an_ablated_head_attends_evenly():
    def first_token(prompt):
        return jnp.zeros((5, 5)).at[-1, 0].set(1)

    model = fitted()
    before, after = (
        head_scores(m, first_token, prompts=4) for m in (model, ablated(model, [(1, 0)]))
    )
    assert after == pytest.approx(before | {(1, 0): 1 / 5}) and after != pytest.approx(before)


@pytest.mark.slow
def test_an_imported_run_agrees_with_the_gpt2_of_transformers(reference):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    model = icljax.load(reference / "garg_run")
    own, state = model.learner, torch.load(reference / "garg_run/state.pt")["model_state_dict"]
    sizes = {"n_embd": own.width, "n_layer": own.layers, "n_head": own.heads, "vocab_size": 1}
    config = transformers.GPT2Config(
        n_positions=2 * own.positions, attn_implementation="eager", **sizes
    )
    gpt2 = transformers.GPT2Model(config).eval()
    gpt2.load_state_dict(
        gpt2.state_dict() | {k: state[f"_backbone.{k}"] for k in list(gpt2.state_dict())[1:]}
    )
    units = []
    for block in gpt2.h:
        block.mlp.act.register_forward_hook(lambda *call: units.append(call[2]))
    x, y, _ = own.task.sample(jax.random.key(0)).prompt
    tokens = np.stack([x, np.pad(y, ((0, 0), (0, x.shape[1] - 1)))], 1).reshape(1, -1, x.shape[1])
    with torch.no_grad():
        embedded = torch.tensor(tokens) @ state["_read_in.weight"].T + state["_read_in.bias"]
        want = gpt2(inputs_embeds=embedded, output_attentions=True, output_hidden_states=True)
        found = model.activations(x, y[:, 0])
        streams = [found["embedding"], *(found[f"block{i}.residual"] for i in range(own.layers))]
        streams[-1] = gpt2.ln_f(torch.tensor(streams[-1]))  # Their last state is after this norm.
    inside = [found[f"block{i}.{name}"] for name in ("attention", "mlp") for i in range(own.layers)]
    for got, theirs in zip(
        streams + inside, (*want.hidden_states, *want.attentions, *units), strict=True
    ):
        np.testing.assert_allclose(got, theirs[0], atol=1e-4)
