"""A model as one safetensors file, whose metadata holds its config as JSON."""

import json
from pathlib import Path
from typing import Any

import jax
import safetensors.numpy

from icljax.core import InputError
from icljax.runs.checkpoints import Checkpoint, checksum_of, weights_by_name
from icljax.runs.files import write_atomically
from icljax.runs.spec import ModelSpec, any_backend, spec_from, spec_record
from icljax.runs.user_code import CodeRecord
from icljax.training.loop import Progress

SUFFIX = ".safetensors"


def write_model(
    path: Path, spec: ModelSpec, params: Any, progress: Progress, code: CodeRecord | None
) -> None:
    """Writes the weights by their dotted names."""
    arrays = jax.tree.map(lambda a: a.copy(order="C"), weights_by_name(params))
    facts = {"spec": spec_record(spec, None), "progress": vars(progress), "code": code}
    metadata = {"icljax": json.dumps(facts)}
    metadata["sha256"] = checksum_of(arrays, metadata)
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_model(path: Path) -> tuple[ModelSpec, Checkpoint, CodeRecord | None]:
    """What `write_model` wrote. Neither the format nor the config can hold code."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys() if "icljax" in metadata}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        fix = "Check the path, or fetch it again."
        raise InputError(f"cannot read {path} as safetensors ({error}). {fix}") from None
    if "icljax" not in metadata:
        raise InputError(f"{path} holds no icljax config. Pass a file that model.save wrote.")
    if (checksum := checksum_of(arrays, {"icljax": metadata["icljax"]})) != metadata.get("sha256"):
        raise InputError(f"{path} does not match its checksum. Fetch or save it again.")
    facts = json.loads(metadata["icljax"], object_hook=any_backend)
    checkpoint = Checkpoint(path, {"params": arrays}, Progress(**facts["progress"]), checksum)
    return spec_from(facts["spec"], path), checkpoint, facts["code"] and CodeRecord(*facts["code"])
