"""Which GPU each process of a launch takes. The connection between them is a mock."""

import os
import socket
import tempfile
from types import SimpleNamespace

import pytest

from icljax import InputError
from icljax.runtime import connect, hosts, limits

COORDINATOR, VISIBLE = "127.0.0.1:8476", "jax_cuda_visible_devices"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Takes each process's `(host, CUDA_VISIBLE_DEVICES)`, and gives the GPUs that JAX may use."""
    settings = {}
    config = SimpleNamespace(update=settings.__setitem__, read=settings.__getitem__)
    mock = SimpleNamespace(config=config, default_backend=lambda: "gpu")
    mock.distributed = SimpleNamespace(initialize=lambda *_, **__: None)
    monkeypatch.setattr(hosts, "jax", mock)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    at_exit = []
    monkeypatch.setattr(hosts, "atexit", SimpleNamespace(register=at_exit.append))

    def run(*processes, chosen="all"):
        # The real connection returns once all have signed in, so the second round is what counts.
        for _ in range(2):
            taken = []
            for number, (host, visible) in enumerate(processes):
                monkeypatch.setattr(hosts.platform, "node", lambda host=host: host)
                os.environ.pop("CUDA_VISIBLE_DEVICES", None)
                os.environ.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
                settings[VISIBLE] = chosen
                connect(COORDINATOR, len(processes), number)
                taken.append(settings[VISIBLE])
        while at_exit:
            at_exit.pop()()
        return taken

    return run


@pytest.mark.parametrize(
    ("processes", "taken"),
    [
        ([("a", None)] * 11, [str(number) for number in range(11)]),
        ([("a", None), ("b", None), ("a", None), ("b", None)], ["0", "0", "1", "1"]),
        ([("a", None), ("b", None)], ["all", "all"]),
        ([("a", "4,6"), ("a", "4,6")], ["0", "1"]),
        ([("a", "0"), ("a", "1")], ["all", "all"]),
        ([("a", "0,1"), ("a", "2,3")], ["all", "all"]),
        ([("a", "3"), ("a", "3")], ["all", "all"]),
    ],
)
def test_processes_that_see_the_same_gpus_take_one_each(launch, processes, taken):
    assert launch(*processes) == taken


def test_the_users_own_choice_of_gpus_stands(launch):
    assert launch(("a", None), ("a", None), chosen="2,3") == ["2,3", "2,3"]


@pytest.mark.parametrize(("visible", "asked"), [("3", "0"), ("GPU-5f", "0"), ("0,1", None)])
def test_a_slurm_task_with_one_gpu_asks_for_that_one(launch, visible, asked):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    connect()
    assert os.environ.get("JAX_LOCAL_DEVICE_IDS") == asked


def test_a_killed_launch_does_not_count(launch, tmp_path):
    launch(("a", None), ("a", None))
    (next(tmp_path.iterdir()) / "0").touch()  # A kill leaves the file, and frees its lock.
    assert launch(("b", None), ("a", None), ("a", None)) == ["all", "0", "1"]


def test_a_process_of_a_launch_keeps_to_its_cores(launch, monkeypatch):
    monkeypatch.setattr(limits, "cores", lambda: 3)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    for name in ("NPROC", "PJRT_NPROC"):
        os.environ.pop(name, None)
    launch(("a", None))
    assert os.environ["PJRT_NPROC"] == "3"


def test_no_cluster_gets_one_line(launch):
    def initialize(*_):
        raise ValueError("coordinator_address should be defined.")

    hosts.jax.distributed.initialize = initialize
    with pytest.raises(InputError, match="found no cluster .* give --coordinator"):
        connect()


# This setting is what JAX would start a CUDA back end with.
PROGRAM = f"""
import sys, jax
from icljax.runtime import connect
connect(sys.argv[1], 2, int(sys.argv[2]))
print("takes", jax.config.read({VISIBLE!r}))
"""


@pytest.mark.slow
def test_two_real_processes_take_a_gpu_each(command, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [command(address, number, python=("-c", PROGRAM)) for number in range(2)]
    outputs = [process.finish()[0] for process in processes]
    assert ["takes 0" in outputs[0], "takes 1" in outputs[1]] == [True, True]
