"""Odd folder names, a failing or full disk, and damaged files lose nothing."""

import contextlib
import errno
import json
import os
import resource
import shutil
from pathlib import Path

import chex
import pytest
from orbax.checkpoint import v1 as ocp

import icljax
from icljax import InputError, StorageError
from icljax.experiments import Training
from icljax.launching import launch
from icljax.runs import Store, checkpoints, orbax_files
from icljax.runs.files import write_atomically
from icljax.runs.scalars import Log, read_scalars


@pytest.fixture
def unfinished(spec, store):
    """The folder of checkpoints of a model that stopped at step 20 of 30."""
    folder = store.folder(spec, 0) / "checkpoints"
    shutil.rmtree(folder / "30")
    return folder


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def halve(folder):
    for path, content in files(folder).items():
        path.write_bytes(content[: len(content) // 2])


def test_training_resumes_under_a_folder_with_brackets(spec, clean, store, unfinished):
    workdir = store.workdir.rename(store.workdir.with_name("thesis [2026]"))
    model = Store(workdir).get(spec)
    starts = json.loads((model.folder / "provenance.json").read_text())
    assert [start["from_step"] for start in starts] == [0, 20]
    chex.assert_trees_all_equal(icljax.load(workdir).params, clean.params)


@pytest.mark.parametrize(
    "name",
    [
        "a*b?/{c}/back\\slash/50%20#1/'q\"/new\nline/" + os.fsdecode(b"\xff"),
        "résumé 論文/12:30/gs:/ edge /-x/dots...",
        "a.__lock/b",
        "a.orbax-checkpoint-tmp/b.orbax-checkpoint-tmp-1",
        "../sibling",
        "link",
    ],
    ids=["symbols", "letters", "lock", "temporary", "parent", "link"],
)
def test_any_folder_name_holds_a_model(clean, tmp_path, monkeypatch, name):
    (tmp_path / "[target]").mkdir()
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "link").symlink_to(tmp_path / "[target]")
    monkeypatch.chdir(tmp_path / "here")
    clean.save(Path(name, "model"))
    chex.assert_trees_all_equal(icljax.load(Path(name, "model")).params, clean.params)


def test_a_url_is_refused_before_training():
    with pytest.raises(InputError, match="is a URL"):
        Store("gs://bucket/runs")


def test_no_checkpoint_goes_until_a_newer_one_is_read_back(spec, store, unfinished, monkeypatch):
    shutil.copytree(unfinished / "20", unfinished / "10")  # The next to be dropped.
    before, write = files(unfinished), orbax_files.write

    def write_badly(path, *contents):
        write(path, *contents)
        halve(path / "state")

    monkeypatch.setattr(orbax_files, "write", write_badly)
    with pytest.raises(StorageError, match="cannot save"):
        store.get(spec)
    assert files(unfinished) == before


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EIO, "Input/output error"),
        OSError(errno.ESTALE, "Stale file handle"),
        TimeoutError(),
        ValueError("UNAVAILABLE: Error reading local file [OS error 107: ENOTCONN]"),
        DeprecationWarning("this way of loading is deprecated"),
        TypeError("load() got an unexpected keyword argument"),
    ],
    ids=["EIO", "ESTALE", "timeout", "TensorStore", "warning", "upgrade"],
)
@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_read_error_changes_nothing(spec, store, monkeypatch, error, has_checksums):
    for listing in () if has_checksums else list(store.workdir.rglob("files.json")):
        listing.unlink()

    def fail(*args):
        raise error

    before = files(store.workdir)
    monkeypatch.setattr(ocp, "load", fail)
    with pytest.raises(StorageError, match="Nothing was changed"):
        store.get(spec)
    assert files(store.workdir) == before


def test_a_file_that_is_missing_for_a_moment_is_no_damage(spec, store, monkeypatch, caplog):
    state = store.folder(spec, 0) / "checkpoints" / "30" / "state"
    before, away = files(store.workdir), state.rename(store.workdir / "away")
    pauses = iter([lambda: None, lambda: away.rename(state)])
    monkeypatch.setattr(checkpoints, "sleep", lambda seconds: next(pauses)())
    assert store.get(spec).step == 30
    assert files(store.workdir) == before
    assert "damaged" not in caplog.text


@contextlib.contextmanager
def files_up_to(size):
    """A limit on the size of files stands in for a full disk. Python ignores its signal."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_gets_one_line_and_the_run_resumes(
    spec, clean, store, unfinished, monkeypatch, caplog
):
    before = files(unfinished)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Free some") as caught:
        patch.setattr(orbax_files, "write", files_up_to(1000)(orbax_files.write))
        store.get(spec)
    assert "File too large" in str(caught.value)
    assert "\n" not in str(caught.value)
    assert "Traceback" not in caplog.text
    # A write that was in flight can leave a draft behind, which the next run removes.
    assert {p: data for p, data in files(unfinished).items() if "30.tmp" not in str(p)} == before
    chex.assert_trees_all_equal(store.get(spec).params, clean.params)
    assert not list(unfinished.rglob("*.tmp*"))


def test_a_full_disk_stops_the_log_and_keeps_a_file_whole(tmp_path):
    write_atomically(tmp_path / "table", "old")
    with pytest.raises(StorageError, match="table"), files_up_to(100):
        write_atomically(tmp_path / "table", "new" * 100)
    assert files(tmp_path) == {tmp_path / "table": b"old"}
    log = Log.of_training(tmp_path)
    with pytest.raises(StorageError, match="Free some space"), files_up_to(300):
        for step in range(100):
            log.append({"step": step, "loss": 1.0})


def test_damaged_lines_of_the_log_are_skipped(tmp_path):
    lines = ['{"step": 1, "loss": 2}', '["step", "loss"]', '{"step": null, "loss": 2}', '{"st\xff']
    (tmp_path / "metrics.jsonl").write_bytes("\n".join(lines).encode("latin-1"))
    assert read_scalars(tmp_path) == [{"step": 1, "loss": 2}]


@pytest.mark.parametrize("content", [b"", b'{"format_version": 2, "ta', b"[]", b"\xff\xfe\x00"])
def test_a_damaged_spec_is_named_and_can_be_deleted(spec, clean, store, content):
    path = store.folder(spec, 0) / "spec.json"
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"spec\.json.*delete it"):
        store.get(spec)
    path.unlink()
    assert store.get(spec).checksum == clean.checksum


def test_a_dry_run_names_damaged_weights_and_changes_nothing(spec, store, capsys, caplog):
    experiment = Training(task=spec.task, model=spec.model, train=spec.train)
    halve(store.folder(spec, 0) / "checkpoints" / "30" / "state" / "d")
    before = files(store.workdir)
    launch(experiment, store.workdir, dry_run=True)
    assert "damaged, to resume from step 20" in capsys.readouterr().out
    assert "Traceback" not in caplog.text
    assert files(store.workdir) == before
