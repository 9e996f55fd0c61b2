"""A workdir is a folder, never a URL."""

import contextlib
from pathlib import Path

import pytest

import icljax
from icljax import InputError
from icljax.runs import Store
from icljax.tasks import Linear


@pytest.mark.parametrize(
    ("url", "mount"),
    [
        ("gs://bucket/runs", "Cloud Storage FUSE"),
        (Path("GS://bucket/runs"), "Cloud Storage FUSE"),
        ("s3://bucket/runs", "s3fs or rclone"),
        ("hdfs://cluster/runs", "NFS or a FUSE driver"),
    ],
)
def test_a_url_is_refused_with_what_to_mount(url, mount):
    with pytest.raises(InputError, match=f"is a URL, .* rename folders. Mount it with .*{mount}"):
        Store(url)


@pytest.mark.parametrize("name", ["runs 12:30", "C:/runs", "./gs:/runs"])
def test_a_colon_in_a_folders_name_is_no_url(name):
    assert Store(name).workdir == Path(name)


def test_training_and_experiments_refuse_it_before_they_write(tmp_path):
    url = "example://bucket/runs"
    with contextlib.chdir(tmp_path):
        with pytest.raises(InputError, match="is a URL"):
            icljax.train(Linear(dim=2), steps=1, workdir=url)
        with pytest.raises(InputError, match="is a URL"):
            icljax.run("train:smoke", workdir=url)
    assert not list(tmp_path.iterdir())
