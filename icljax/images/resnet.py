"""ResNet-18 for inference, with timm's weights: He et al. 2016."""

import functools
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, UInt8

from icljax.core import InputError
from icljax.core.extras import optional
from icljax.core.shapes import Params

WEIGHTS = "timm/resnet18.a1_in1k"
FEATURES = 512

# The commit of `WEIGHTS` on the hub, and the SHA-256 of its model.safetensors.
_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
_CHECKSUM = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class ResNet18(nn.Module):
    """Pooled features. Each batch norm is folded into the convolution before it."""

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "B size size 3"]) -> Float[Array, "B 512"]:
        def conv(name: str, x: Array, channels: int, side: int, stride: int = 1) -> Array:
            window, padding = (side, side), side // 2
            return nn.Conv(channels, window, stride, padding, precision="highest", name=name)(x)

        x = nn.relu(conv("conv1", (pixels / np.float32(255) - _MEAN) / _DEVIATION, 64, 7, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, channels in enumerate((64, 128, 256, FEATURES), 1):
            for block in range(2):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
                y = nn.relu(conv(f"{name}.conv1", x, channels, 3, stride))
                if stride > 1:
                    x = conv(f"{name}.downsample.0", x, channels, 1, stride)
                x = nn.relu(x + conv(f"{name}.conv2", y, channels, 3))
        return x.mean(axis=(1, 2))


def _folded(tensors: Mapping[str, np.ndarray], conv: str) -> dict[str, np.ndarray]:
    norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
    scale, bias, mean, variance = (
        tensors[f"{norm}.{part}"].astype(np.float32)
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = scale / np.sqrt(variance + 1e-5)
    kernel = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
    return {"kernel": kernel * scale, "bias": bias - mean * scale}


def _file(weights: str) -> Path:
    """The local file, or else the download of a repository on the hub."""
    named = re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights) and not weights.endswith(".safetensors")
    if named and not Path(weights).exists():
        return _download(weights)
    path = Path(weights).expanduser()
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"weights: there is no file {path}. Name a .safetensors file, or {WEIGHTS}."
        )
    return path


def _checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"weights: cannot read {path} ({error.strerror}). Check it.") from None


def identity(weights: str) -> str:
    """The SHA-256 of the weights' file. That of the default weights needs no download."""
    is_default = weights == WEIGHTS and not Path(weights).exists()
    return _CHECKSUM if is_default else _checksum(_file(weights))


def _download(repository: str) -> Path:
    hub = optional("huggingface_hub", "images")
    revision = _REVISION if repository == WEIGHTS else None
    try:
        path = Path(hub.hf_hub_download(repository, "model.safetensors", revision=revision))
    except Exception as error:  # The library lets its HTTP client's errors through.
        raise InputError(
            f"weights: cannot download {repository} ({type(error).__name__}). Check the name and "
            "the network, or name a local copy of its model.safetensors."
        ) from None
    if revision and _checksum(path) != _CHECKSUM:
        raise InputError(f"weights: the download {path.resolve()} is damaged. Delete it.")
    return path


def load_weights(weights: str) -> Params:
    """From a hub repository or a safetensors file, in the layout of timm and torchvision."""
    safetensors = optional("safetensors", "images")
    path, pixels = _file(weights), jax.ShapeDtypeStruct((1, 32, 32, 3), jnp.uint8)
    wanted = flatten_dict(jax.eval_shape(ResNet18().init, jax.random.key(0), pixels)["params"])
    try:
        tensors = optional("safetensors.numpy", "images").load_file(path)
        folded = functools.cache(functools.partial(_folded, tensors))
        with np.errstate(all="ignore"):
            found = {(conv, part): folded(conv)[part] for conv, part in wanted}
        if any(found[name].shape != wanted[name].shape for name in wanted):
            raise ValueError("other shapes")
        if not all(np.isfinite(values).all() for values in found.values()):
            raise ValueError("some values are NaN or infinite")
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"weights: {path} is not a ResNet-18 in safetensors ({error}). Use that of {WEIGHTS}."
        ) from None
    return jax.device_put({"params": unflatten_dict(found)})


forward = jax.jit(ResNet18().apply)
