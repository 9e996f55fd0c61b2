import collections
import pickle
import zipfile

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError, Prompt
from icljax.learners import InContext
from icljax.models import Mixer
from icljax.models.encodings import interleave, pack
from icljax.tasks import Linear


def read_torch(path):
    """The contiguous float32 tensors of a PyTorch file, so that the test needs no PyTorch."""
    archive = zipfile.ZipFile(path)
    root = archive.namelist()[0].split("/")[0]

    def tensor(data, offset, shape, *_):
        return data[offset : offset + int(np.prod(shape))].reshape(shape)

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            known = {"OrderedDict": collections.OrderedDict, "_rebuild_tensor_v2": tensor}
            return (known | {"FloatStorage": np.float32})[name]

        def persistent_load(self, key):
            return np.frombuffer(archive.read(f"{root}/data/{key[2]}"), key[1])

    return Reader(archive.open(f"{root}/data.pkl")).load()


def test_gpt2_matches_garg_et_al(reference):
    state = read_torch(reference / "garg_run" / "state.pt")["model_state_dict"]

    def layer(name, weight="kernel", transpose=False):
        w = state[f"{name}.weight"]
        return {weight: w.T if transpose else w, "bias": state[f"{name}.bias"]}

    params = {
        "read_in": layer("_read_in", transpose=True),
        "read_out": layer("_read_out", transpose=True),
        "positions": state["_backbone.wpe.weight"],
        "final_norm": layer("_backbone.ln_f", "scale"),
    }
    for i in range(2):
        h = f"_backbone.h.{i}"
        params[f"block{i}"] = {
            "mixer_norm": layer(f"{h}.ln_1", "scale"),
            "mixer": {"qkv": layer(f"{h}.attn.c_attn"), "out": layer(f"{h}.attn.c_proj")},
            "mlp_norm": layer(f"{h}.ln_2", "scale"),
            "expand": layer(f"{h}.mlp.c_fc"),
            "contract": layer(f"{h}.mlp.c_proj"),
        }
    model = InContext(task=Linear(), width=32, heads=2, layers=2, encoding="interleaved")
    expected = np.load(reference / "garg_run" / "expected.npz")

    def predict(x, y):
        return model.prequential({"params": params}, Prompt(x, y[:, None], 11))[:, 0]

    with jax.default_matmul_precision("highest"):
        got = jax.jit(jax.vmap(predict))(expected["x"], expected["y"])
    chex.assert_trees_all_close(got, expected["prediction"], atol=1e-4, rtol=0)


def test_encodings():
    x, y = jnp.array([[1, 2], [3, 4]]), jnp.array([[5], [6]])
    assert interleave(x, y).tolist() == [[1, 2], [5, 0], [3, 4], [6, 0]]
    assert pack(x, y).tolist() == [[1, 2, 0, 0, 0], [3, 4, 1, 2, 5]]


class RunningMean(Mixer):
    def __call__(self, layer, x):
        gain = layer.param("gain", nn.initializers.ones, x.shape[1:])
        mean = jnp.cumsum(x, axis=0) / jnp.arange(1, len(x) + 1)[:, None]
        return layer.architecture.dense(x.shape[1], "out", residual=True)(gain * mean)


def test_a_users_mixer_cycles_with_attention():
    mixers = (RunningMean(), "attention")
    model = InContext(task=Linear(dim=2, points=4), width=8, layers=3, mixers=mixers)
    params = jax.jit(model.init)(jax.random.key(0))
    assert ["gain" in params["params"][f"block{i}"]["mixer"] for i in range(3)] == [1, 0, 1]
    icljax.check(model, params)


def test_bfloat16_rounds_products_but_keeps_float32_weights(spec):
    half = spec.model.replace(dtype="bfloat16")
    params, prompt = jax.jit(half.init)(jax.random.key(0)), spec.task.sample(jax.random.key(1))[0]
    got, want = (jax.jit(m.prequential)(params, prompt) for m in (half, spec.model))
    chex.assert_type([got, *jax.tree.leaves(params)], jnp.float32)
    assert 1e-5 < np.abs(got - want).max() < 0.05


def test_a_prompt_past_the_positions_is_refused(spec):
    model, prompt = spec.model, spec.task.sample(jax.random.key(0)).prompt
    params = jax.jit(model.init)(jax.random.key(0))
    with pytest.raises(InputError, match="5 positions"):
        model.predict(params, prompt, prompt.x)
    with pytest.raises(InputError, match="5 positions"):
        model.prequential(params, spec.task.replace(points=6).sample(jax.random.key(0)).prompt)
    assert np.isnan(jax.jit(model.predict)(params, prompt, prompt.x)).all()
