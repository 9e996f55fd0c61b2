"""The GPT-2, Llama and GPT-NeoX families, as settings and weights of the one backbone.

A config's defaults are those of `transformers`. Any setting that is not implemented is refused.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from icljax.core import InputError
from icljax.core.shapes import Params
from icljax.models import Attention

Config = Mapping[str, Any]
Take = Callable[[str], np.ndarray]  # Gives a tensor by its name, without the family's prefix.

_ACTIVATIONS = dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu")
_ACTIVATIONS["gelu"] = "exact_gelu"


class Family(NamedTuple):
    """`settings` gives the fields of `InContext`, and `weights` its parameters."""

    prefix: str
    settings: Callable[[Config], dict[str, Any]]
    weights: Callable[[Take, Any], Params]


def _only(config: Config, **allowed: tuple[Any, ...]) -> None:
    """The first allowed value of each setting is its default."""
    for name, values in allowed.items():
        if config.get(name, values[0]) not in values:
            raise InputError(
                f"it sets {name} to {config[name]!r:.70}, which icljax does not implement. Use a "
                f"model with {values[0]!r}."
            )


def _rotary(config: Config, base: str, share: str, usual_share: float) -> dict[str, Any]:
    """`transformers` 5 moved these settings into `rope_parameters`."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    _only({"rope_type": rope.get("rope_type", rope.get("type"))}, rope_type=("default", None))
    return {
        "positions": "rotary",
        "rotary_base": rope.get("rope_theta", config.get(base, 10_000)),
        "rotary_share": rope.get("partial_rotary_factor", config.get(share, usual_share)),
    }


def _sizes(config: Config) -> dict[str, Any]:
    return {
        "width": config["hidden_size"],
        "heads": config["num_attention_heads"],
        "layers": config["num_hidden_layers"],
        "mlp_width": config["intermediate_size"],
        "positions": config.get("max_position_embeddings", 2048),
        "learned_positions": False,
        "tied_embeddings": config.get("tie_word_embeddings", False),
    }


def _gpt2_settings(config: Config) -> dict[str, Any]:
    _only(config, activation_function=tuple(_ACTIVATIONS), scale_attn_weights=(True,))
    _only(config, scale_attn_by_inverse_layer_idx=(False,), add_cross_attention=(False,))
    return {
        "width": config["n_embd"],
        "heads": config["n_head"],
        "layers": config["n_layer"],
        "mlp_width": config.get("n_inner"),
        "positions": config.get("n_positions", 1024),
        "tied_embeddings": config.get("tie_word_embeddings", True),
        "norm_epsilon": config.get("layer_norm_epsilon", 1e-5),
        "activation": _ACTIVATIONS[config.get("activation_function", "gelu_new")],
    }


def _llama_settings(config: Config) -> dict[str, Any]:
    sizes, rotary = _sizes(config), _rotary(config, "rope_theta", "partial_rotary_factor", 1)
    _only(config, hidden_act=("silu", "swish"), attention_bias=(False,), mlp_bias=(False,))
    _only(config, head_dim=(sizes["width"] // sizes["heads"], None), rope_interleaved=(False,))
    _only({"partial_rotary_factor": rotary["rotary_share"]}, partial_rotary_factor=(1,))
    return sizes | {
        "mixers": (Attention(key_heads=config.get("num_key_value_heads"), **rotary),),
        "norm": "rms",
        "norm_epsilon": config.get("rms_norm_eps", 1e-6),
        "activation": "swiglu",
        "biases": False,
    }


def _neox_settings(config: Config) -> dict[str, Any]:
    _only(config, hidden_act=("gelu", *_ACTIVATIONS), attention_bias=(True,))
    return _sizes(config) | {
        "mixers": (Attention(**_rotary(config, "rotary_emb_base", "rotary_pct", 0.25)),),
        "norm_epsilon": config.get("layer_norm_eps", 1e-5),
        "activation": _ACTIVATIONS[config.get("hidden_act", "gelu")],
        "parallel": config.get("use_parallel_residual", True),
    }


def _norm(take: Take, name: str) -> Params:
    return {"scale": take(f"{name}.weight"), "bias": take(f"{name}.bias")}


def _linear(take: Take, name: str) -> Params:
    return {"kernel": take(f"{name}.weight").T, "bias": take(f"{name}.bias")}


def _read_out(take: Take, name: str, model: Any) -> Params:
    if model.tied_embeddings:
        return {}
    kernel = take(f"{name}.weight").T
    return {"read_out": {"kernel": kernel, "bias": np.zeros(kernel.shape[1], kernel.dtype)}}


def _gpt2_weights(take: Take, model: Any) -> Params:
    def dense(name: str) -> Params:  # GPT-2 stores [inputs, outputs], unlike PyTorch's own layers.
        return {"kernel": take(f"{name}.weight"), "bias": take(f"{name}.bias")}

    weights = {"vocabulary": take("wte.weight"), "positions": take("wpe.weight")}
    for i in range(model.layers):
        weights[f"block{i}"] = {  # type: ignore[assignment]
            "mixer_norm": _norm(take, f"h.{i}.ln_1"),
            "mixer": {"qkv": dense(f"h.{i}.attn.c_attn"), "out": dense(f"h.{i}.attn.c_proj")},
            "mlp_norm": _norm(take, f"h.{i}.ln_2"),
            "expand": dense(f"h.{i}.mlp.c_fc"),
            "contract": dense(f"h.{i}.mlp.c_proj"),
        }
    return weights | {"final_norm": _norm(take, "ln_f")} | _read_out(take, "lm_head", model)


def _llama_weights(take: Take, model: Any) -> Params:
    def block(layer: str) -> Params:
        def joined(part: str, *names: str) -> Params:
            return {"kernel": np.vstack([take(f"{layer}.{part}.{n}_proj.weight") for n in names]).T}

        return {
            "mixer_norm": {"scale": take(f"{layer}.input_layernorm.weight")},
            "mixer": {"qkv": joined("self_attn", "q", "k", "v"), "out": joined("self_attn", "o")},
            "mlp_norm": {"scale": take(f"{layer}.post_attention_layernorm.weight")},
            "expand": joined("mlp", "gate", "up"),
            "contract": joined("mlp", "down"),
        }

    ends = {"vocabulary": take("embed_tokens.weight"), "final_norm": {"scale": take("norm.weight")}}
    blocks = {f"block{i}": block(f"layers.{i}") for i in range(model.layers)}
    return ends | blocks | _read_out(take, "lm_head", model)


def _neox_weights(take: Take, model: Any) -> Params:
    # It stores a query, a key and a value for each head in turn, where we have all queries first.
    order = np.arange(3 * model.width).reshape(model.heads, 3, -1).swapaxes(0, 1).ravel()

    def block(layer: str) -> Params:
        qkv = _linear(take, f"{layer}.attention.query_key_value")
        return {
            "mixer_norm": _norm(take, f"{layer}.input_layernorm"),
            "mixer": {
                "qkv": {name: array[..., order] for name, array in qkv.items()},
                "out": _linear(take, f"{layer}.attention.dense"),
            },
            "mlp_norm": _norm(take, f"{layer}.post_attention_layernorm"),
            "expand": _linear(take, f"{layer}.mlp.dense_h_to_4h"),
            "contract": _linear(take, f"{layer}.mlp.dense_4h_to_h"),
        }

    ends = {"vocabulary": take("embed_in.weight"), "final_norm": _norm(take, "final_layer_norm")}
    blocks = {f"block{i}": block(f"layers.{i}") for i in range(model.layers)}
    return ends | blocks | _read_out(take, "lm_head", model)


_FAMILIES = {
    "gpt2": Family("transformer.", _gpt2_settings, _gpt2_weights),
    "llama": Family("model.", _llama_settings, _llama_weights),
    "gpt_neox": Family("gpt_neox.", _neox_settings, _neox_weights),
}


def family_of(config: Config) -> Family:
    """Raises `InputError` for another family, and for a model that needs code of its own."""
    if (name := config.get("model_type")) not in tuple(_FAMILIES):
        raise InputError(f"its family is {name!r}. Use a model of {', '.join(_FAMILIES)}.")
    _only(config, quantization_config=(None,), auto_map=(None,))
    return _FAMILIES[name]  # type: ignore[index]
