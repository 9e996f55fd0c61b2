"""A model in hand: training on from it, saving it as one file, and listing a workdir."""

import json

import chex
import numpy as np
import optax
import pytest
import safetensors.numpy

import icljax
from icljax import InputError
from icljax.runs import Store


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def model(spec, workdir):
    return Store(workdir).get(spec)


@pytest.fixture(scope="module")
def tuned(model):
    return model.adapt(np.ones((1, 4, 2)), np.full((1, 4), 3.0), learning_rate=0.03)


def test_a_start_keeps_its_fine_tuning(model, tuned, tmp_path):
    still = {"optimizer": optax.set_to_zero(), "steps": 1, "batch_size": 2, "workdir": tmp_path}
    shorter = model.spec.task.replace(points=3)
    first, second = (icljax.train(shorter, start=start, **still) for start in (model, tuned))
    chex.assert_trees_all_equal(first.params, model.params)
    chex.assert_trees_all_equal(second.params, tuned.params)
    assert first.folder != second.folder and first.spec.phase != model.spec.phase
    assert icljax.train(shorter, start=tuned, **still).checksum == second.checksum
    assert icljax.load(second.folder).spec == second.spec


def test_a_start_of_another_shape_is_refused(model, tmp_path):
    task = model.spec.task
    for arguments in ((task, {"width": 16}), (task.replace(dim=3),)):
        with pytest.raises(InputError, match="start: has weights of other shapes"):
            icljax.train(*arguments, start=model, workdir=tmp_path)
    with pytest.raises(InputError, match="pass it as start="):
        icljax.train(task, model, workdir=tmp_path)


def test_one_file_holds_the_weights_and_the_config(tuned, workdir, tmp_path):
    path = tuned.save(tmp_path / "new" / "model.safetensors")
    for loaded in map(icljax.load, (path, path.parent)):
        chex.assert_trees_all_equal(loaded.params, tuned.params)
        assert (loaded.spec, loaded.step, loaded.kept_steps) == (tuned.spec, tuned.step, [])
    kernel = safetensors.numpy.load_file(path)["params.read_in.kernel"]
    assert (kernel == tuned.params["params"]["read_in"]["kernel"]).all()
    assert str(workdir).encode() not in path.read_bytes()
    with pytest.raises(InputError, match="exists already"):
        tuned.save(path)


def test_a_foreign_or_damaged_file_gets_one_line(model, tmp_path):
    whole = model.save(path := tmp_path / "model.safetensors").read_bytes()
    for content, message in (
        (safetensors.numpy.save({"w": np.ones(2)}), "holds no icljax config"),
        (whole[:-9], "cannot read .* as safetensors"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "does not match its checksum"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            icljax.load(path)


def test_a_file_cannot_make_load_import_a_module(model, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    record = json.loads((model.folder / "spec.json").read_text())
    for part, field in (("model", "kind"), ("train", "optimizer")):
        edited = record | {part: record[part] | {field: "planted:Thing"}}
        monkeypatch.setattr("icljax.runs.model_file.spec_record", lambda *_, r=edited: r)
        with pytest.raises(InputError, match="planted:Thing"):
            icljax.load(model.save(tmp_path / f"{part}.safetensors"))


def test_a_hub_address_names_its_file_and_revision(model, tmp_path, monkeypatch):
    hub, asked = pytest.importorskip("huggingface_hub"), []
    model.save(tmp_path / "a.safetensors")
    monkeypatch.setattr(hub, "snapshot_download", lambda *a, **k: asked.append((a, k)) or tmp_path)
    assert icljax.load("hf:lab/icl").spec == icljax.load("hf:lab/icl/a.safetensors@v1").spec
    assert [call for call in asked if call[1]["allow_patterns"] != ["config.json"]][::2] == [
        (("lab/icl",), {"revision": None, "allow_patterns": ["*.safetensors"]}),
        (("lab/icl",), {"revision": "v1", "allow_patterns": ["a.safetensors"]}),
    ]


def test_a_workdir_is_one_frame(model, workdir):
    (row,) = icljax.stored("models", workdir).to_dict("records")
    assert (row["folder"], row["step"], row["task.dim"]) == (str(model.folder), 30, 2)
    assert row["loss"] > 0 and row["train.optimizer"] == "adam"
    with pytest.raises(InputError, match="holds no reports"):
        icljax.stored("reports", workdir)


@pytest.mark.slow
def test_reports_stack_with_their_configs(tmp_path):
    flags = {"model.kind": "least_squares", "sweep.task.noise": [0.0, 0.5]}
    icljax.run("train:smoke", flags, workdir=tmp_path)
    frame = icljax.stored("reports", tmp_path).query("learner == 'least_squares' and n == 10")
    errors = frame.set_index("task.noise")["mean"]
    assert len(errors) == 2 and errors[0.0] < 1e-6 < errors[0.5]
    assert len(icljax.stored("reports", tmp_path, "claims")) == 2
