"""Models in a Hugging Face repository."""

import re
from pathlib import Path

from icljax.core import InputError
from icljax.core.extras import optional

PREFIX = "hf:"
_ADDRESS = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:/([^@]+))?(?:@(.+))?")


def download(address: str, patterns: tuple[str, ...] = ()) -> Path:
    """The local copy of `hf:OWNER/NAME[/FILE][@REVISION]`. By default, of its safetensors."""
    if not (match := _ADDRESS.fullmatch(address)):
        raise InputError(f"{address!r} must be hf:OWNER/NAME, then optionally /FILE and @REVISION.")
    (repository, file, revision), hub = match.groups(), optional("huggingface_hub", "language")
    try:
        folder = hub.snapshot_download(
            repository,
            revision=revision,
            allow_patterns=[file] if file else [*patterns] or ["*.safetensors"],
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        fix = "Check its name and your network, or log in if it is private."
        raise InputError(f"cannot fetch {address} ({reason:.120}). {fix}") from None
    return Path(folder, file or "")
