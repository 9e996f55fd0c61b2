"""Cores and memory on a mock machine of 64 cores and 256 GiB."""

import os
from types import SimpleNamespace

import jax
import psutil
import pytest

import icljax
from icljax import InputError
from icljax.runtime import devices, limits, use_cpu_cores
from icljax.runtime.programs import Program
from icljax.training.memory import gradient_bytes

GIB = 2**30
V1 = "5:memory:/job/step\n3:cpuacct,cpu:/job/step\n1:name=systemd:/other\n0::/other\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Takes the text of /proc/self/cgroup, and the files under /sys/fs/cgroup."""
    others = {k: v for k, v in os.environ.items() if not ("SLURM" in k or "NPROC" in k)}
    monkeypatch.setattr(os, "environ", others)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GIB))
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")

    def join(membership, files):
        for name, text in (files | {"membership": membership.strip()}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return join


def v1(group, quota, memory):
    return {
        f"cpu/{group}/cpu.cfs_quota_us": quota,
        f"cpu/{group}/cpu.cfs_period_us": 100_000,
        f"memory/{group}/memory.limit_in_bytes": memory,
    }


def v2(group, quota, memory):
    return {f"{group}/cpu.max": f"{quota} 100000", f"{group}/memory.max": memory}


CGROUPS = {
    "v2, no limit": ("0::/job", v2("job", "max", "max"), 64, 256),
    "v2, a container": ("0::/", v2(".", 250_000, 4 * GIB), 3, 4),
    "v2, under one core": ("0::/", v2(".", 10_000, "max"), 1, 256),
    "v2, a parent": ("0::/a/b", v2("a", 200_000, 9 * GIB) | v2("a/b", "max", 5 * GIB), 2, 5),
    "v2, another's group": ("0::/a", v2("b", 100_000, GIB), 64, 256),
    "v1, no limit": (V1, v1("job/step", -1, 2**63 - 4096), 64, 256),
    "v1, a parent": (V1, v1("job", 400_000, 2 * GIB) | v1("job/step", -1, 8 * GIB), 4, 2),
    "v1, a container that sees its group as the root": (V1, v1(".", 600_000, 3 * GIB), 6, 3),
    "v1, another controller's path": (V1, v1("other", 100_000, GIB), 64, 256),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_control_groups(machine, case):
    membership, files, cores, gibibytes = CGROUPS[case]
    machine(membership, files)
    assert (limits.cores(), limits.host_memory()) == (cores, gibibytes * GIB)


@pytest.mark.parametrize(
    ("job", "cores", "gibibytes"),
    [
        ({}, 64, 256),
        ({"CPUS_ON_NODE": "8", "MEM_PER_NODE": "16384"}, 8, 16),
        ({"CPUS_ON_NODE": "8", "CPUS_PER_TASK": "2", "MEM_PER_CPU": "512"}, 2, 4),
        ({"CPUS_PER_TASK": "", "MEM_PER_NODE": "0"}, 64, 256),  # --mem=0 asks for all of it.
    ],
)
def test_slurm(machine, job, cores, gibibytes):
    os.environ.update({f"SLURM_{name}": value for name, value in job.items()})
    assert (limits.cores(), limits.host_memory()) == (cores, gibibytes * GIB)


def test_the_tightest_limit_holds(machine, monkeypatch):
    machine("0::/", v2(".", 400_000, GIB))
    os.environ.update(SLURM_CPUS_PER_TASK="6", SLURM_MEM_PER_NODE="2048")
    assert (limits.cores(), limits.host_memory()) == (4, GIB)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5, 9})
    assert limits.cores() == 2


@pytest.mark.parametrize(
    ("quota", "given", "count", "threads"),
    [
        ("max", {}, 64, None),
        (300_000, {}, 3, "3"),
        (1_200_000, {}, 12, "12"),
        (300_000, {"PJRT_NPROC": "5"}, 3, "5"),
        (300_000, {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}, None, "3"),
    ],
)
def test_cpu_devices_and_threads_keep_to_the_quota(
    machine, monkeypatch, quota, given, count, threads
):
    machine("0::/", v2(".", quota, "max"))
    os.environ.update(given)
    settings = {}
    unstarted = SimpleNamespace(jax_num_cpu_devices=-1, update=settings.__setitem__)
    monkeypatch.setattr(devices, "jax", SimpleNamespace(config=unstarted))
    monkeypatch.setattr(devices, "_cores_are_devices", False)
    use_cpu_cores()
    assert (settings.get("jax_num_cpu_devices"), os.environ.get("PJRT_NPROC")) == (count, threads)


def test_what_a_whole_batch_shares_is_not_counted_for_each_prompt():
    class Filtered(icljax.Learner):
        def init(self, key):
            return jax.numpy.ones(4096)

        def predict(self, params, prompt, x_query):
            return jax.numpy.sin(params).sum() * x_query[:, :1]

    learner = Filtered(task=icljax.tasks.Linear(dim=2, points=4))
    assert 0 < gradient_bytes(learner, 2) - gradient_bytes(learner, 1) < 4096


def test_work_beyond_the_containers_memory_is_refused(machine):
    machine("0::/", v2(".", "max", 2 * 10**9))
    limits.require_memory(2 * 10**9, "training", "model.width")
    with pytest.raises(InputError, match=r"3\.0 GB of memory, and there is 2\.0 GB. Lower model"):
        limits.require_memory(3 * 10**9, "training", "model.width")


def test_a_compiled_program_that_cannot_fit_is_refused_before_it_runs(machine):
    machine("0::/", v2(".", "max", 10**6))
    program = Program(lambda x: jax.numpy.sort(jax.numpy.outer(x, x).ravel())[0])
    assert program(jax.numpy.ones(100)) == 1
    with pytest.raises(InputError, match="a compiled step needs at least .* Lower train"):
        program(jax.numpy.ones(1000))


def test_only_cpu_devices_share_their_memory(machine, monkeypatch):
    machine("0::/", v2(".", "max", 2 * 10**9))
    with pytest.raises(InputError, match=r"3\.0 GB of memory"):
        limits.require_memory(10**9, "training", "model.width", devices=3)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    limits.require_memory(10**9, "training", "model.width", devices=3)


@pytest.mark.parametrize(
    ("error", "explained"),
    [
        (MemoryError(), True),
        (jax.errors.JaxRuntimeError("INTERNAL: Out of memory allocating 8 bytes."), True),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Error allocating device buffer"), True),
        (jax.errors.JaxRuntimeError("INTERNAL: something else"), False),
    ],
)
def test_only_running_out_of_memory_is_explained_as_that(error, explained):
    with pytest.raises(Exception) as raised, limits.explaining_memory("scoring", "prompts"):
        raise error
    line = "scoring ran out of memory. Lower prompts."
    assert str(raised.value) == (line if explained else str(error))
