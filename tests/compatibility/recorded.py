"""Reads what `record.py` wrote for each release."""

import json
import tarfile
from pathlib import Path

RELEASES = sorted(path.name for path in (Path(__file__).parent / "releases").iterdir())


def read(release, name):
    return json.loads((Path(__file__).parent / "releases" / release / f"{name}.json").read_text())


def entries(name):
    """`(release, label)` for each entry of every release's file of this name."""
    return [(release, label) for release in RELEASES for label in read(release, name)]


def unpack(release, folder):
    """Copies the models and the report that a release stored into `folder`."""
    with tarfile.open(Path(__file__).parent / "releases" / release / "workdir.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return folder
