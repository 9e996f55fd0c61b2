"""Tiny random checkpoints in the hub's layout, and their forward pass in float64 NumPy."""

import json

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import erf, expit, log_softmax, softmax

WIDTH, HEADS, UNITS, VOCABULARY = 16, 4, 24, 264
_SIZES = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 2}
_SIZES |= {"intermediate_size": UNITS, "max_position_embeddings": 256}
CONFIGS = {
    "gpt2": {"n_embd": WIDTH, "n_head": HEADS, "n_layer": 2, "n_inner": UNITS, "n_positions": 256},
    "llama": _SIZES | {"num_key_value_heads": 2, "rope_theta": 50.0, "rms_norm_eps": 0.1},
    "gpt_neox": _SIZES | {"rotary_pct": 0.5, "rotary_emb_base": 20, "layer_norm_eps": 0.1},
}


def tensors_of(family):
    w, u = WIDTH, UNITS
    ends, layer, block = {
        "gpt2": (
            {"wte": (VOCABULARY, w), "wpe": (256, w), "ln_f": (w,)},
            "h",
            {"ln_1": (w,), "ln_2": (w,), "attn.c_attn": (w, 3 * w), "attn.c_proj": (w, w)}
            | {"mlp.c_fc": (w, u), "mlp.c_proj": (u, w)},
        ),
        "llama": (
            {"model.embed_tokens": (VOCABULARY, w), "model.norm": (w,), "lm_head": (VOCABULARY, w)},
            "model.layers",
            {"input_layernorm": (w,), "post_attention_layernorm": (w,), "mlp.down_proj": (w, u)}
            | {f"self_attn.{n}_proj": (w // (1 + (n in "kv")), w) for n in "qkvo"}
            | {f"mlp.{n}_proj": (u, w) for n in ("gate", "up")},
        ),
        "gpt_neox": (
            {"gpt_neox.embed_in": (VOCABULARY, w), "gpt_neox.final_layer_norm": (w,)}
            | {"embed_out": (VOCABULARY, w)},
            "gpt_neox.layers",
            {"input_layernorm": (w,), "post_attention_layernorm": (w,), "attention.dense": (w, w)}
            | {"attention.query_key_value": (3 * w, w)}
            | {"mlp.dense_h_to_4h": (u, w), "mlp.dense_4h_to_h": (w, u)},
        ),
    }[family]
    blocks = {f"{layer}.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    shapes = {f"{name}.weight": shape for name, shape in (ends | blocks).items()}
    for name, shape in (ends | blocks).items():
        if family != "llama" and (name in blocks or len(shape) == 1):
            shapes[f"{name}.bias"] = shape[-1:] if family == "gpt2" else shape[:1]
    random = np.random.default_rng(0)  # Eighths are exact in 16 bits.
    return {name: random.integers(-5, 6, shape) / np.float32(8) for name, shape in shapes.items()}


def write(folder, family, tensors=None, dtype=np.float32, shards=1, **config):
    """A byte is a token, and so are " A" to " D", " cat" and the pieces of that."""
    tokenizers = pytest.importorskip("tokenizers")
    folder.mkdir(exist_ok=True)
    config = {"model_type": family, "vocab_size": VOCABULARY} | CONFIGS[family] | config
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {k: v.astype(dtype) for k, v in (tensors or tensors_of(family)).items()}
    files = {
        k: f"model{f'-{i % shards}' * (shards > 1)}.safetensors" for i, k in enumerate(tensors)
    }
    for file in {*files.values()}:
        safetensors.numpy.save_file(
            {k: v for k, v in tensors.items() if files[k] == file}, folder / file
        )
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    by_byte = tokenizers.pre_tokenizers.ByteLevel
    merges = [*(("Ġ", letter) for letter in "ABCD"), ("Ġ", "c"), ("Ġc", "a"), ("Ġca", "t")]
    tokens = sorted(by_byte.alphabet()) + ["".join(pair) for pair in merges]
    model = tokenizers.models.BPE({token: i for i, token in enumerate(tokens)}, merges)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = by_byte(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def log_probabilities(family, ids):
    """Of the token after each of the ids."""
    t = {
        name.removeprefix("model.").removeprefix("gpt_neox."): a
        for name, a in tensors_of(family).items()
    }
    count, gpt2, llama = len(ids), family == "gpt2", family == "llama"

    def dense(name, x):
        return x @ (t[f"{name}.weight"] if gpt2 else t[f"{name}.weight"].T) + t.get(
            f"{name}.bias", 0
        )

    def norm(name, x):
        x = x if llama else x - x.mean(-1, keepdims=True)
        x = x / np.sqrt((x**2).mean(-1, keepdims=True) + (1e-5 if gpt2 else 0.1))
        return x * t[f"{name}.weight"] + t.get(f"{name}.bias", 0)

    def turned(x, pairs, base):
        z = x[..., :pairs] + 1j * x[..., pairs : 2 * pairs]
        z = z * np.exp(1j * np.arange(count)[:, None, None] / base ** (np.arange(pairs) / pairs))
        return np.concatenate([z.real, z.imag, x[..., 2 * pairs :]], -1)

    def attend(q, k, v):
        scores = np.einsum("qhd,khd->hqk", q, k) / 2 + np.triu(np.full((count, count), -np.inf), 1)
        return np.einsum("hqk,khd->qhd", softmax(scores, -1), v).reshape(count, -1)

    if gpt2:
        x = t["wte.weight"][ids] + t["wpe.weight"][:count]
        for at in ("h.0.", "h.1."):
            qkv = dense(at + "attn.c_attn", norm(at + "ln_1", x)).reshape(count, 3, HEADS, -1)
            x = x + dense(at + "attn.c_proj", attend(*qkv.swapaxes(0, 1)))
            h = dense(at + "mlp.c_fc", norm(at + "ln_2", x))
            h = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
            x = x + dense(at + "mlp.c_proj", h)
        return log_softmax(norm("ln_f", x) @ t["wte.weight"].T, -1)
    x = t["embed_tokens.weight" if llama else "embed_in.weight"][ids]
    for at in ("layers.0.", "layers.1."):
        h, after = norm(at + "input_layernorm", x), at + "post_attention_layernorm"
        if llama:
            q, k, v = (dense(f"{at}self_attn.{n}_proj", h).reshape(count, -1, 4) for n in "qkv")
            mixed = attend(turned(q, 2, 50), turned(k, 2, 50)[:, [0, 0, 1, 1]], v[:, [0, 0, 1, 1]])
            x = x + dense(at + "self_attn.o_proj", mixed)
            gate, up = (dense(f"{at}mlp.{n}_proj", norm(after, x)) for n in ("gate", "up"))
            x = x + dense(at + "mlp.down_proj", gate * expit(gate) * up)
        else:
            qkv = dense(at + "attention.query_key_value", h).reshape(count, HEADS, 3, -1)
            mixed = attend(turned(qkv[:, :, 0], 1, 20), turned(qkv[:, :, 1], 1, 20), qkv[:, :, 2])
            h = dense(at + "mlp.dense_h_to_4h", norm(after, x))
            change = dense(at + "mlp.dense_4h_to_h", h * (1 + erf(h / np.sqrt(2))) / 2)
            x = x + change + dense(at + "attention.dense", mixed)
    names = ("lm_head", "norm") if llama else ("embed_out", "final_layer_norm")
    return log_softmax(dense(names[0], norm(names[1], x)), -1)
