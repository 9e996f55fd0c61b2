"""One run on several processes.

Every process runs the same code on its share of each batch. Process 0, the leader, holds the
locks and writes the results. With one process none of this costs anything.
"""

import functools
import logging
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm.auto import tqdm

from icljax.core import IcljaxError, InputError

Result = TypeVar("Result")


def connect(
    coordinator: str | None = None, num_processes: int | None = None, process_id: int | None = None
) -> None:
    """Joins the other processes. Call it before any other JAX work.

    With no arguments it reads them from SLURM, Open MPI or a Cloud TPU pod.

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
    # That service would take SIGTERM for itself, and training needs it to save.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, num_processes, process_id, **manual)
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}) Launch through SLURM or on a TPU pod, or "
            "give --coordinator, --num_processes and --process_id."
        ) from None
    if jax.default_backend() == "cpu" and min(jax.process_count(), jax.local_device_count()) > 1:
        logging.getLogger("icljax").warning(
            "CPU processes with several devices each can hang. Use one process a core instead."
        )


def is_leader() -> bool:
    """Whether this process writes files and prints."""
    return jax.process_index() == 0


def progress_bar(label: str, unit: str, **options: Any) -> tqdm:
    """A progress bar that only the leader shows."""
    return tqdm(desc=label, unit=unit, mininterval=1, disable=not is_leader(), **options)


def one_device_each() -> list[jax.Device]:
    """The first device of every process."""
    return [jax.local_devices(process)[0] for process in range(jax.process_count())]


@functools.cache
def _reducer() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    mesh = Mesh(np.array(one_device_each()), ("process",))
    whole = NamedSharding(mesh, PartitionSpec())
    reduce = jax.jit(functools.partial(jnp.max, axis=0), out_shardings=whole)
    return NamedSharding(mesh, PartitionSpec("process")), reduce


def _maximum(array: np.ndarray) -> np.ndarray:
    """The elementwise maximum over processes."""
    by_process, reduce = _reducer()
    return np.asarray(reduce(jax.make_array_from_process_local_data(by_process, array[None])))


def largest(value: int) -> int:
    """The maximum of `value` over all processes. All must call it."""
    if jax.process_count() == 1:
        return value
    return int(_maximum(np.array(value, np.int32)))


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
    # Sizes are powers of two, so that few broadcasts need compiling.
    size = 1 << largest(len(message).bit_length())
    padded = np.frombuffer(message.ljust(size, b"\0"), np.uint8)
    result, failure = pickle.loads(_maximum(padded).tobytes())
    if failure:
        raise failure
    return result
