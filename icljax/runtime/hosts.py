"""One run on several processes.

Every process runs the same code on its share of each batch. Process 0, the leader, holds the
locks and writes the results. With one process none of this costs anything.
"""

import atexit
import contextlib
import logging
import os
import pickle
import platform
import re
import tempfile
import zlib
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypeVar

import filelock
import jax
import numpy as np
from jax.experimental import multihost_utils

from icljax.core import IcljaxError, InputError
from icljax.runtime.limits import limit_threads

Result = TypeVar("Result")

_VISIBLE = "jax_cuda_visible_devices"  # JAX sets it from `JAX_LOCAL_DEVICE_IDS`.
_SECONDS_BETWEEN_MESSAGES = 10.0


def connect(
    coordinator: str | None = None, num_processes: int | None = None, process_id: int | None = None
) -> None:
    """Joins the other processes. Call it before any other JAX work.

    With no arguments it reads them from SLURM, Open MPI or a Cloud TPU pod. Processes that were
    launched by hand on one host take one GPU each, in the order of their numbers.

    Args:
      coordinator: HOST:PORT on which process 0 listens.
      num_processes: How many there are.
      process_id: This one's number, from 0.
    """
    manual: dict[str, Any] = {}
    if (coordinator, num_processes, process_id) != (None, None, None):
        if not coordinator or num_processes is None or process_id is None:
            raise InputError("give --coordinator, --num_processes and --process_id together.")
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"--coordinator must be HOST:PORT, not {coordinator!r}.")
        if not 0 <= process_id < num_processes:
            raise InputError(f"--process_id must be from 0 to {num_processes - 1}.")
        manual = {"coordinator_bind_address": coordinator, "cluster_detection_method": "deactivate"}
    elif re.fullmatch("[^,]+", os.environ.get("CUDA_VISIBLE_DEVICES", "")):
        # Under --gpus-per-task=1, JAX would ask for GPU number SLURM_LOCALID, which is not visible.
        os.environ.setdefault("JAX_LOCAL_DEVICE_IDS", "0")
    # That service would take SIGTERM for itself, and training needs it to save.
    jax.config.update("jax_enable_preemption_service", False)
    limit_threads()
    entry = _sign_in(coordinator, process_id) if manual else None
    try:
        jax.distributed.initialize(coordinator, num_processes, process_id, **manual)
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}) Launch through SLURM or on a TPU pod, or "
            "give --coordinator, --num_processes and --process_id."
        ) from None
    if entry:
        _take_one_gpu(entry)
    if jax.default_backend() == "cpu" and min(jax.process_count(), jax.local_device_count()) > 1:
        logging.getLogger("icljax").warning(
            "CPU processes with several devices each can hang. Use one process a core instead."
        )


def _sign_in(coordinator: str | None, process_id: int | None) -> Path:
    """Holds a lock until exit, where the launch's processes that see the same GPUs will look."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    group = zlib.crc32(repr((coordinator, platform.node(), Path.home(), visible)).encode())
    entry = Path(tempfile.gettempdir(), f"icljax-launch-{group:x}", str(process_id))
    entry.parent.mkdir(mode=0o700, exist_ok=True)
    lock = filelock.FileLock(entry)
    with contextlib.suppress(filelock.Timeout):  # If two have one number, connecting will fail.
        lock.acquire(timeout=0)
        atexit.register(lock.release)
    return entry


def _is_alive(entry: Path) -> bool:
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(entry, timeout=0):
        return False
    return True


def _take_one_gpu(entry: Path) -> None:
    """Call it once all processes have connected, so that all have signed in, and before JAX starts.

    A process that shares its GPUs with no other keeps them all, and the user's own choice stands.
    """
    with filelock.FileLock(entry.with_name("lock")):  # Testing an entry holds it for a moment.
        neighbours = sorted(int(e.name) for e in entry.parent.glob("[0-9]*") if _is_alive(e))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    too_few = visible is not None and visible.count(",") + 1 < len(neighbours)
    if len(neighbours) > 1 and not too_few and jax.config.read(_VISIBLE) == "all":
        jax.config.update(_VISIBLE, str(neighbours.index(int(entry.name))))


def is_leader() -> bool:
    """Whether this process writes files and prints."""
    return jax.process_index() == 0


def one_device_each() -> list[jax.Device]:
    """The first device of every process."""
    return [jax.local_devices(process)[0] for process in range(jax.process_count())]


def max_over_hosts(value: int) -> int:
    """The maximum of `value` over all processes. All must call it."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


def from_leader(function: Callable[[], Result]) -> Result:
    """Runs `function` on the leader, and gives all processes its result or its error."""
    if jax.process_count() == 1:
        return function()
    message = b""
    if is_leader():
        try:
            message = pickle.dumps((function(), None))
        except (IcljaxError, OSError) as error:
            message = pickle.dumps((None, error))
    # Sizes are powers of two, so that few broadcasts need compiling. A broadcast is a sum, which
    # would widen each byte to 32 bits, so four go together.
    size = 1 << max_over_hosts(len(message).bit_length())
    padded = np.frombuffer(message.ljust(size, b"\0"), np.uint32)
    result, failure = pickle.loads(
        multihost_utils.broadcast_one_to_all(padded).astype(np.uint32).tobytes()
    )
    if failure:
        raise failure
    return result


def from_slow_leader(function: Callable[[], Result]) -> Result:
    """As `from_leader`, for a function that may take any time.

    Processes give up on a peer that stays silent, on CPUs after 30 seconds at their first
    exchange. So `function` runs in a thread, while the leader keeps saying whether it has finished.
    The exchanges stay in the main thread, since jax 0.12.1 hangs on those from another.
    """
    if jax.process_count() == 1:
        return function()
    with ThreadPool(1) as pool:
        work = pool.apply_async(function if is_leader() else lambda: None)

        def finished() -> bool:
            work.wait(_SECONDS_BETWEEN_MESSAGES)
            return work.ready()

        while not from_leader(finished):
            pass
        return from_leader(work.get)  # type: ignore[return-value]
