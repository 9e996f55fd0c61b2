"""Four devices and two processes against one device, through the real command line."""

import json
import shutil
import signal
import socket

import jax
import pytest

from icljax import InputError
from icljax.reporting.tables import read_table
from icljax.runs.scalars import read_scalars
from icljax.runtime import connect
from icljax.training import Plain, Train
from icljax.training.trainer import Trainer

# Two domains a step: four devices share the domains, and then each domain's tasks.
MAML = (
    "--config=configs/train.py:smoke",
    "--config.task.dim=2",
    "--config.model.width=8",
    "--config.objective.kind=maml",
    "--config.objective.inner_steps=2",
    "--config.objective.inner_clip=1",
    "--config.objective.support_tasks=4",
    "--config.objective.query_tasks=4",
    "--config.train.batch_size=2",
    "--config.train.optimizer=adam",
    "--config.train.steps=40",
    "--config.train.log_every=1",
    "--config.train.checkpoint_every=20",
)


def assert_same_to_rounding(workdir, single):
    got, want = (read_scalars(next(w.glob("models/*/seed0"))) for w in (workdir, single))
    assert len(want) == 40
    for name in ("loss", "grad_norm"):
        assert [r[name] for r in got] == pytest.approx([r[name] for r in want], rel=2e-4)
    got, want = (read_table(next(w.glob("train-*")), "results") for w in (workdir, single))
    means = [
        [float(row["mean"]) for row in rows if row["learner"] == "icl"] for rows in (got, want)
    ]
    assert means[0] == pytest.approx(means[1], rel=2e-4)


def starts(workdir):
    entries = json.loads(next(workdir.glob("**/provenance.json")).read_text())
    return [(entry["from_step"], entry["devices"], entry["processes"]) for entry in entries]


@pytest.fixture(scope="module")
def runs(command, tmp_path_factory):
    folders = {count: tmp_path_factory.mktemp("devices") for count in ("1", "4")}
    for process in [
        command(*MAML, f"--workdir={folder}", JAX_NUM_CPU_DEVICES=count)
        for count, folder in folders.items()
    ]:
        process.finish()
    return folders


@pytest.mark.slow
def test_four_devices_match_one(runs):
    assert starts(runs["4"]) == [(0, 4, 1)]
    assert_same_to_rounding(runs["4"], runs["1"])


@pytest.mark.slow
def test_a_run_saved_on_four_devices_resumes_on_one(command, runs, tmp_path):
    shutil.copytree(runs["4"] / "models", tmp_path / "models")
    shutil.rmtree(next(tmp_path.glob("**/checkpoints/40")))
    command(*MAML, f"--workdir={tmp_path}", JAX_NUM_CPU_DEVICES="1").finish()
    assert starts(tmp_path) == [(0, 4, 1), (20, 1, 1)]
    assert_same_to_rounding(tmp_path, runs["1"])


@pytest.mark.slow
def test_two_processes_stop_together_resume_and_match_one(command, runs, tmp_path):
    def pair():
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        join = (f"--coordinator=127.0.0.1:{port}", "--num_processes=2")
        return [
            command(
                *MAML,
                *join,
                f"--process_id={i}",
                f"--workdir={tmp_path}",
                JAX_ENABLE_COMPILATION_CACHE="false",
            )
            for i in range(2)
        ]

    leader, follower = pair()
    leader.wait_for(tmp_path, "models/*/seed0/tensorboard")
    follower.terminate()
    for process in (leader, follower):
        assert "Saved step" in process.finish(128 + signal.SIGTERM)[1]

    leader, follower = pair()
    assert "Report:" in leader.finish()[0]
    assert "Report:" not in follower.finish()[0]
    first, second = starts(tmp_path)
    assert first == (0, 2, 2)
    assert 0 < second[0] < 40
    assert_same_to_rounding(tmp_path, runs["1"])


def test_a_batch_that_does_not_divide_is_refused(spec):
    with pytest.raises(InputError, match=r"train\.batch_size: a batch of 7 .* among 2 devices"):
        Trainer(spec.model, Plain(), Train(batch_size=7))


def test_cores_that_the_user_did_not_ask_for_never_cause_that_error(spec, monkeypatch):
    monkeypatch.setattr("icljax.runtime.devices._cores_are_devices", True)
    assert Trainer(spec.model, Plain(), Train(batch_size=7)).mesh.size == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:1234", None, 0), "together"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("127.0.0.1:1234", 2, 2), "from 0 to 1"),
    ],
)
def test_bad_cluster_flags(monkeypatch, arguments, message):
    monkeypatch.delattr(jax.distributed, "initialize")
    with pytest.raises(InputError, match=message):
        connect(*arguments)
