"""Opening a run of Garg et al. 2022's code, dtsip/in-context-learning."""

import hashlib
import logging
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from icljax.core import FieldError, InputError, Task, build
from icljax.core.extras import optional
from icljax.core.shapes import Params
from icljax.learners import InContext
from icljax.learners.sizing import weight_shapes
from icljax.runs.spec import ModelSpec
from icljax.training import Train

STAND_IN_TASK = "stand-in task"  # The tag of a model whose own task icljax lacks.

# Their name: our kind, and our field for each of their arguments.
_TASKS = {
    "linear_regression": ("linear", {}),
    "noisy_linear_regression": ("linear", {"noise_std": "noise"}),
    "sparse_linear_regression": ("sparse_linear", {"sparsity": "sparsity"}),
    "relu_2nn_regression": ("relu_network", {"hidden_layer_size": "hidden"}),
    "decision_tree": ("decision_tree", {"depth": "depth"}),
}
# The unused word embeddings, and the mask buffers that older `transformers` saved.
_UNUSED = re.compile(r"_backbone\.(wte\.weight|h\.\d+\.attn\.(bias|masked_bias))")
# What torch.compile, DataParallel or DistributedDataParallel, FSDP and activation checkpointing add
# to a key, at the level of the module that they wrap.
_WRAPPERS = {"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


def checkpoint_of(path: Path) -> Path | None:
    """The file of weights that a path stands for, if it is one of their runs."""
    if path.suffix.lower() == ".pt":
        return path
    if (path / "state.pt").exists():
        return path / "state.pt"
    return max(path.glob("model_*.pt"), key=_step_in_name, default=None)


def _step_in_name(path: Path) -> int:
    return int(re.sub(r"\D", "", path.stem) or 0)


def _task(training: dict[str, Any], dim: int, points: int) -> tuple[Task, bool]:
    """Our task, and whether it only stands in for theirs."""
    name, arguments = training["task"], training.get("task_kwargs") or {}
    kind, fields = _TASKS.get(name, ("linear", {}))
    if (name, arguments.get("renormalize_ys")) == ("noisy_linear_regression", True):
        kind, fields = "noisy_linear", fields | {"renormalize_ys": "renormalise"}
        arguments = {"noise_std": 0.0} | arguments
    others = [key for key, value in arguments.items() if key not in fields and value]
    others = [key for key in others if (key, arguments[key]) != ("scale", 1)]
    if stands_in := bool(name not in _TASKS or others):
        logging.getLogger("icljax").warning(
            "icljax has no %s. The model predicts as it did, but `evaluate` needs a task.",
            " with ".join([name, *others]),
        )
    given = {field: arguments[key] for key, field in fields.items() if key in arguments}
    return build(Task, {"kind": kind, "dim": dim, "points": points, **given}), stands_in


def _spec(path: Path) -> ModelSpec:
    yaml = optional("yaml", "torch")
    try:
        config = yaml.safe_load(path.read_bytes())
        sizes, training = config["model"], config["training"]
        if sizes["family"] != "gpt2":
            raise ValueError(f"its family is {sizes['family']!r}, and only 'gpt2' can be read")
        task, stands_in = _task(training, sizes["n_dims"], training["curriculum"]["points"]["end"])
        model = InContext(
            task=task,
            width=sizes["n_embd"],
            heads=sizes["n_head"],
            layers=sizes["n_layer"],
            positions=sizes["n_positions"],
            encoding="interleaved",
            initializer="gpt2",
        )
        train = Train(
            steps=training["train_steps"],
            batch_size=training["batch_size"],
            learning_rate=float(training["learning_rate"]),
            optimizer="adam",
            schedule="constant",
            clip=0.0,
        )
    except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        fix = "Mend it." if isinstance(error, FieldError) else "Use the one that the run wrote."
        raise InputError(f"cannot read {path} ({cause}). {fix}") from None
    return ModelSpec(task=task, model=model, train=train, tag=STAND_IN_TASK * stands_in)


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _tensors(path: Path) -> tuple[dict[str, np.ndarray], int]:
    torch = optional("torch", "torch")
    try:
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
        state = saved.get("model_state_dict", saved)
        used = [key for key in state if not _UNUSED.fullmatch(_unwrapped(key))]
        tensors = {_unwrapped(key): state[key].detach().float().numpy() for key in used}
        step = int(saved.get("train_step", _step_in_name(path)))
    except Exception as error:  # A damaged or hostile pickle can fail in any way.
        raise InputError(
            f"cannot read {path} as plain weights ({type(error).__name__}). It is missing, "
            "damaged, or holds code. Use a state.pt or model_STEP.pt as the run wrote it."
        ) from None
    if len(tensors) < len(used):
        raise InputError(f"{path} holds some weights twice, wrapped differently. Save one model.")
    return tensors, step


def _params(tensors: dict[str, np.ndarray], layers: int) -> Params:
    """Takes each tensor that it uses out of `tensors`."""

    def layer(name: str, weight: str = "kernel") -> dict[str, np.ndarray]:
        values = tensors.pop(f"{name}.weight")
        # GPT-2's own layers store [inputs, outputs], and PyTorch's the transpose.
        return {
            weight: values.T if "_read" in name else values,
            "bias": tensors.pop(f"{name}.bias"),
        }

    params = {
        "read_in": layer("_read_in"),
        "positions": tensors.pop("_backbone.wpe.weight"),
        "final_norm": layer("_backbone.ln_f", "scale"),
        "read_out": layer("_read_out"),
    }
    for i in range(layers):
        block = f"_backbone.h.{i}"
        params[f"block{i}"] = {
            "mixer_norm": layer(f"{block}.ln_1", "scale"),
            "mixer": {"qkv": layer(f"{block}.attn.c_attn"), "out": layer(f"{block}.attn.c_proj")},
            "mlp_norm": layer(f"{block}.ln_2", "scale"),
            "expand": layer(f"{block}.mlp.c_fc"),
            "contract": layer(f"{block}.mlp.c_proj"),
        }
    return {"params": params}


def read_run(path: Path, wanted: int | None = None) -> tuple[ModelSpec, Params, int, str]:
    """The model, its weights, their step and their checksum, given `config.yaml` beside them.

    Their code keeps a `wanted` step as `model_STEP.pt`, beside the other weights.
    """
    import chex

    config, kept = path.with_name("config.yaml"), path.with_name(f"model_{wanted}.pt")
    path = kept if wanted is not None and kept.exists() else path
    spec, (tensors, step) = _spec(config), _tensors(path)
    if wanted not in (None, step):
        raise InputError(f"there is no {kept}. Pass a step that the run kept, or none.")
    assert isinstance(spec.model, InContext)
    try:
        params = _params(tensors, spec.model.layers)
        chex.assert_trees_all_equal_shapes(params, weight_shapes(spec.model))
        problem = f"it also has {next(iter(tensors))}" if tensors else None
    except KeyError as error:
        problem = f"it lacks {error}"
    except AssertionError:
        problem = "their sizes differ"
    if problem:
        raise InputError(f"{path} does not fit {config}: {problem}. Use the files of one run.")
    with path.open("rb") as file:
        return spec, params, step, hashlib.file_digest(file, "sha256").hexdigest()
