"""A language model's files, in the hub's layout. Only JSON and safetensors are ever read."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from icljax.core import InputError
from icljax.core.fingerprints import file_digest
from icljax.core.shapes import Params
from icljax.language.families import Config, family_of
from icljax.runs import hub
from icljax.runs.files import local_folder, read_json

_INDEX, _WEIGHTS, _FIX = "model.safetensors.index.json", "model.safetensors", "Fetch it again."
_BUFFERS = re.compile(r".*\.(attn|attention)\.(masked_)?bias|.*\.inv_freq")


class Files(NamedTuple):
    """`source` names a hub model with its commit, or a folder by its whole path."""

    source: str
    folder: Path
    config: Config

    def weights(self) -> list[Path]:
        """The files of weights, which are fetched now if they must be."""
        if self.source.startswith(hub.PREFIX):
            _fetched(self.source, ("tokenizer.json", _INDEX, "model*.safetensors"))
        if (self.folder / _WEIGHTS).exists():
            return [self.folder / _WEIGHTS]
        if not (self.folder / _INDEX).exists():
            raise InputError(f"it has no {_WEIGHTS}, and pickles are never loaded. Convert them.")
        shards = read_json(self.folder / _INDEX, _FIX)["weight_map"].values()
        return sorted({self.folder / Path(name).name for name in shards})

    def checksum(self) -> str:
        """A commit stands for its content, so only a local folder is read for this."""
        if self.source.startswith(hub.PREFIX):
            return hashlib.sha256(self.source.encode()).hexdigest()
        paths = [self.folder / "config.json", self.folder / "tokenizer.json", *self.weights()]
        return hashlib.sha256(b"".join(file_digest(p) for p in paths if p.exists())).hexdigest()

    def params(self, model: Any, shapes: Params) -> Params:
        """The weights in float32. Every tensor must be used, and have its place in `shapes`."""
        family, tensors = family_of(self.config), dict[str, np.ndarray]()
        for path in self.weights():
            try:
                tensors |= safetensors.numpy.load_file(path)
            except (OSError, TypeError, AttributeError, safetensors.SafetensorError) as error:
                raise InputError(f"cannot read {path.name} ({error}). {_FIX}") from None
        tensors = {
            name.removeprefix(family.prefix).replace("embed_out.", "lm_head."): tensor
            for name, tensor in tensors.items()
            if not _BUFFERS.fullmatch(name)
        }
        try:
            params = {"params": family.weights(lambda n: tensors.pop(n).astype(np.float32), model)}
            fits = jax.tree.map(np.shape, params) == jax.tree.map(np.shape, shapes)
        except KeyError as error:
            raise InputError(f"its weights lack {error}. Use a causal language model.") from None
        except (IndexError, ValueError):
            fits = False
        if not fits:
            raise InputError("its weights have other shapes than its config.json says. Mend that.")
        if np.array_equal(tensors.get("lm_head.weight", ()), params["params"]["vocabulary"]):
            del tensors["lm_head.weight"]  # A tied read-out may be stored a second time.
        if tensors:
            raise InputError(f"its config.json has no place for {min(tensors)}. Mend that.")
        return params


_fetched = functools.cache(hub.download)


def find(source: str) -> Files | None:
    """The language model that `source` names, if it is one. This fetches only its config."""
    on_hub = source.startswith(hub.PREFIX)
    folder = _fetched(source, ("config.json",)) if on_hub else local_folder(source, "the folder")
    if not (folder / "config.json").is_file():
        return None
    config = read_json(folder / "config.json", _FIX)
    if not (isinstance(config, dict) and "model_type" in config):
        return None
    pinned = f"{source.partition('@')[0]}@{folder.name}" if on_hub else str(folder.absolute())
    return Files(pinned, folder, config)
