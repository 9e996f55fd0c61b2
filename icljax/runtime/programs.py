"""Compiling a function for its devices, with data sets as arguments."""

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from icljax.core import Node
from icljax.core.datasets import Dataset, standing_in
from icljax.core.nodes import contents
from icljax.runtime.devices import BATCH, fills_the_cores
from icljax.runtime.edits import edition
from icljax.runtime.identity import identify
from icljax.runtime.limits import require_memory
from icljax.runtime.numerics import full_precision, unusual_settings

# The vector width is left alone. At 512 bits on one thread, compiling some small matrix products
# takes all of the machine's memory (jax 0.10.2 with AVX-512).
_CPU_OPTIONS: dict[str, Any] = {
    # Higher levels triple the time to compile a sampler, and the steps run no faster.
    "xla_backend_optimization_level": 1,
    # YNNPACK sums faster than XLA's own loops, but its small products are slower than Eigen's.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    # By default XLA aborts when one CPU device waits 40 s for another, as after Ctrl-Z.
    "xla_cpu_collective_call_terminate_timeout_seconds": 10**7,
}
_WIDE: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    ),
}
# With a device on every core, splitting an operation among threads only adds waiting.
_ONE_THREAD: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# The older emitters compile in half the time. That costs nothing where matrix products dominate.
_OLD_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
# These compile up to three times as fast, into code that is about three times as slow.
_BRIEF: dict[str, Any] = {"xla_backend_optimization_level": 0, **_OLD_EMITTERS}
_SIZES = "train.microbatch, or the model's or task's size"
_MAX_COMPILED = 256
_MAX_MAPS = 40_000  # Code takes memory maps. Linux allows a process 65,530, and XLA then crashes.
_COMPILED: dict[Hashable, jax.stages.Compiled] = {}  # The least recently used comes first.
_PLACED: weakref.WeakKeyDictionary[Dataset, dict[Mesh | None, Any]] = weakref.WeakKeyDictionary()


@functools.cache
def _cpu_options(one_thread: bool, wide: bool, brief: bool, training: bool) -> dict[str, Any]:
    """Those that this release of XLA knows. None of them is needed for a right answer."""
    known, trivial = {}, jax.jit(lambda: 0).lower()
    wanted = _CPU_OPTIONS | (_ONE_THREAD if one_thread else {}) | (_WIDE if wide else {})
    wanted |= _BRIEF if brief else _OLD_EMITTERS if wide and not training else {}
    for name, value in wanted.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            trivial.compile({name: value})
            known[name] = value
    return known


def make_room() -> None:
    """Frees all compiled code if there is too much. What is needed again compiles again."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > _MAX_MAPS:
        _COMPILED.clear()
        jax.clear_caches()
        gc.collect()


def replicated(tree: Any, mesh: Mesh) -> Any:
    """A new copy of `tree` on each device of the mesh."""
    sharding = NamedSharding(mesh, PartitionSpec())

    def copy(array: Any) -> jax.Array:
        return jax.make_array_from_callback(array.shape, sharding, lambda _: np.array(array))

    return jax.tree.map(copy, tree)


def _placed(dataset: Dataset, mesh: Mesh | None) -> Any:
    """A data set's arrays, which go to the devices once however many programs read them."""
    copies = _PLACED.setdefault(dataset, {})
    if mesh not in copies:
        arrays = dataset.on_host
        copies[mesh] = jax.device_put(arrays) if mesh is None else replicated(arrays, mesh)
    return copies[mesh]


class Program:
    """`jax.jit` for an outermost function, with the compiler settings that suit its devices.

    Matrix products are at full precision, so that a score does not depend on the device. A call
    waits for every device, so that no collective overtakes another. It is traced again after a
    user's code may have changed, and compiled again only if its `identity` has. If the compiled
    program cannot fit in memory, it raises `InputError` before it runs.

    Args:
      function: What to compile.
      reads: The tasks or learners whose data sets the function reads.
      mesh: Runs the function once on each of these devices. `jax.lax.axis_index` tells them apart.
        If there is one on every CPU core, each keeps to one thread.
      training: The program is a training loop. It sets its own precision, and its first argument
        is donated.
      wide: Its weights are large enough to use YNNPACK on a CPU. See `kernels.rows.is_wide`.
      brief: It will run for less time than it takes to compile, so a CPU hardly optimises it.
      specs: How the tuple of arguments, and the result, are divided over the mesh. By default each
        device gets a copy of the arguments, and all give one common result.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        reads: Node | tuple[Node, ...] | None = None,
        mesh: Mesh | None = None,
        *,
        training: bool = False,
        wide: bool = False,
        brief: bool = False,
        specs: tuple[Any, Any] = (PartitionSpec(), PartitionSpec()),
    ) -> None:
        def program(datasets: dict[str, Any], args: tuple[Any, ...]) -> Any:
            with standing_in(datasets):
                return (function if training else full_precision(function))(*args)

        if mesh is not None:
            layout = {"in_specs": (PartitionSpec(), specs[0]), "out_specs": specs[1]}
            program = jax.shard_map(program, mesh=mesh, check_vma=False, **layout)
        if any(getattr(part, "comes_trained", False) for part in contents(reads)):
            wide, brief = True, False  # Its adapter is all that the caller counted.
        self._datasets = [value for value in contents(reads) if isinstance(value, Dataset)]
        self._mesh, devices = mesh, 1 if mesh is None else mesh.size
        on_cpu, one_thread = jax.default_backend() == "cpu", fills_the_cores(devices)
        self._function = program
        self._options: dict[str, Any] = {
            "compiler_options": _cpu_options(one_thread, wide, brief, training) if on_cpu else None,
            "donate_argnums": 1 if training else (),
        }
        self._edition: int | None = None

    def _jit(self, **options: Any) -> Any:
        """A new function each time, so that JAX has no earlier trace of it."""
        function = self._function
        return jax.jit(lambda datasets, *args: function(datasets, args), **self._options, **options)

    def _data(self) -> dict[str, Any]:
        return {str(dataset): _placed(dataset, self._mesh) for dataset in self._datasets}

    def __call__(self, *args: Any) -> Any:
        if self._edition != edition():
            # Unused arguments are kept, so that the program's text says which ones it reads.
            self._edition, self._jitted = edition(), self._jit(keep_unused=True)
            self._compiled = weakref.WeakValueDictionary[Hashable, jax.stages.Compiled]()
        args = (self._data(), *args)
        leaves, structure = jax.tree.flatten(args)
        if jax.config.jax_disable_jit or any(isinstance(leaf, Tracer) for leaf in leaves):  # type: ignore[attr-defined]
            return self._jitted(*args)
        places = tuple(
            leaf.sharding if getattr(leaf, "committed", False) else None for leaf in leaves
        )
        settings = str((unusual_settings(), jax.config.jax_default_device))  # type: ignore[attr-defined]
        signature = structure, tuple(map(jax.typeof, leaves)), places, settings
        if (compiled := self._compiled.get(signature)) is None:
            devices = [place and frozenset(place.device_set) for place in places]
            context = (structure, self._mesh, *devices, settings, str(self._options))
            compiled = self._compiled[signature] = self._compile(self._jitted.trace(*args), context)
        return jax.block_until_ready(compiled(*args))

    def _compile(self, traced: jax.stages.Traced, context: Hashable) -> jax.stages.Compiled:
        """Compiles a program, unless one of the same identity was compiled in this `context`."""
        identity, lowered = identify(traced), traced.lower()
        key = object() if identity.calls_back else (identity.digest, lowered.out_tree, context)
        if (compiled := _COMPILED.pop(key, None)) is None:
            make_room()
            compiled = lowered.compile()
            if use := compiled.memory_analysis():
                devices = len(self._mesh.local_devices) if self._mesh else 1
                needed = use.temp_size_in_bytes + use.output_size_in_bytes
                require_memory(needed, "a compiled step", _SIZES, devices=devices)
        _COMPILED[key] = compiled
        if len(_COMPILED) > _MAX_COMPILED:
            del _COMPILED[next(iter(_COMPILED))]
        return compiled

    def trace(self, *args: Any) -> jax.stages.Traced:
        """The operations and constants of the program for these arguments."""
        return self._jit().trace(self._data(), *args)

    def lower(self, *args: Any) -> jax.stages.Lowered:
        """The program for these arguments, to inspect or to compile ahead of time."""
        return self.trace(*args).lower()


def map_over_devices(
    function: Callable[..., jax.Array],
    mesh: Mesh,
    reads: Node | tuple[Node, ...] | None = None,
    brief: bool = False,
) -> Callable[..., np.ndarray]:
    """From `function(group, *args)`, makes `(groups, *args)`, which stacks it over a first axis.

    Each device holds one group at a time, so its memory does not grow with their number.
    """

    def each(groups: Any, args: tuple[Any, ...]) -> jax.Array:
        return jax.lax.all_gather(function(jax.tree.map(lambda a: a[0], groups), *args), BATCH)

    rows, whole = PartitionSpec(BATCH), PartitionSpec()
    program = Program(each, reads, mesh, brief=brief, specs=((rows, whole), whole))

    def placed(first: int, array: Any) -> jax.Array:
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            # Indexing keys would compile several programs, where NumPy needs none.
            data = placed(first, np.asarray(jax.random.key_data(array)))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
        part = array[np.arange(first, first + mesh.size) % len(array)]
        return jax.make_array_from_callback(part.shape, NamedSharding(mesh, rows), part.__getitem__)

    def stacked(groups: Any, *args: Any) -> np.ndarray:
        count = len(jax.tree.leaves(groups)[0])
        parts = [
            np.asarray(program(jax.tree.map(functools.partial(placed, first), groups), args))
            for first in range(0, count, mesh.size)
        ]
        return np.concatenate(parts)[:count]

    return stacked
