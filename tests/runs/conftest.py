import shutil

import pytest

from icljax.runs import Store, checkpoints


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BEFORE_REREADING", 0)


@pytest.fixture(scope="session")
def clean(spec, tmp_path_factory):
    """A model that trained undisturbed, with checkpoints at steps 20 and 30."""
    return Store(tmp_path_factory.mktemp("clean")).get(spec)


@pytest.fixture
def store(clean, tmp_path):
    """A copy of the store that holds `clean`."""
    return Store(shutil.copytree(clean.folder.parents[2], tmp_path / "runs"))
