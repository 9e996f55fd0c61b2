"""The cores and memory that this process may use.

A container or a SLURM job sees the whole machine, but is throttled or killed past its share.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil

from icljax.core import InputError

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_NO_MEMORY = re.compile("out of memory|RESOURCE_EXHAUSTED.*allocat", re.IGNORECASE)


def _cgroup_values(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for this process's control group and each one above it.

    Version 1 of control groups has a tree for each controller, and version 2 one for all. Linux
    writes "max" or -1 where there is no limit, and such groups are left out.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Controllers that share a tree, such as "cpuacct,cpu", each have a link to it.
        tree, group = _CGROUPS / controller if controllers else _CGROUPS, Path(path.lstrip("/"))
        for level in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):
                texts = [(tree / level / file).read_text() for file in files]
                if min(values := [int(word) for word in " ".join(texts).split()]) > 0:
                    yield values


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def cores() -> int:
    """The least of the cores that the process is pinned to, its CPU quota and its SLURM share."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_cgroup_values("cpu", "cpu.max"),
        *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    shares = [math.ceil(quota / period) for quota, period in quotas]
    granted = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")
    return min(filter(None, [pinned or 1, granted, *shares]))


def limit_threads() -> None:
    """Sizes XLA's thread pool by `cores()`. Left alone, it counts every core, quota or not."""
    if cores() < (os.cpu_count() or 1) and "NPROC" not in os.environ:
        os.environ.setdefault("PJRT_NPROC", str(cores()))


def host_memory() -> int:
    """The least of the machine's memory, its container's and its SLURM job's, in bytes."""
    groups = [
        *_cgroup_values("memory", "memory.max"),
        *_cgroup_values("memory", "memory.limit_in_bytes"),
    ]
    mebibytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    limits = [psutil.virtual_memory().total, mebibytes * 2**20, *(limit for (limit,) in groups)]
    return min(filter(None, limits))


def _statistics() -> dict[str, int]:
    return jax.local_devices()[0].memory_stats() or {}


def accelerator_memory() -> int:
    """The bytes that JAX may use on one accelerator, or 0 on a CPU."""
    return _statistics().get("bytes_limit", 0)


def device_memory() -> int:
    """Those of one accelerator or, on a CPU, `host_memory()`."""
    return accelerator_memory() or host_memory()


def require_memory(
    needed: int, what: str, fields: str, *, on_host: bool = False, devices: int = 1
) -> None:
    """Raises `InputError` if `what` needs more bytes than a device, or the host, has.

    If it needs them on each of several `devices`, those of a CPU add up, since they share memory.
    """
    available = host_memory() if on_host else device_memory()
    needed *= devices if jax.default_backend() == "cpu" else 1
    if needed > available:
        raise InputError(
            f"{what} needs at least {needed / 1e9:,.1f} GB of memory, and there is "
            f"{available / 1e9:,.1f} GB. Lower {fields}."
        )


@contextlib.contextmanager
def explaining_memory(what: str, fields: str) -> Iterator[None]:
    """Turns running out of memory, which estimates cannot always foresee, into one line."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        raise OutOfMemory(f"{what} ran out of memory. Lower {fields}.") from None


class OutOfMemory(InputError):
    """Sizes that passed the estimates, and then did not fit."""
