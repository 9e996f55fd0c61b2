"""Times whole training steps through the library's trainer, in turns with PyTorch.

    pip install ".[bench]" && python benchmarks/training.py [--out FILE.json] [--cases NAME ...]

Peers that are not installed are left out. The fastest variant of a peer counts.
"""

import argparse
import importlib.util
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from icljax.learners.sizing import weight_shapes
from icljax.reporting import text
from icljax.runs import ModelSpec
from icljax.runtime import use_cpu_cores
from icljax.runtime.programs import Program
from icljax.tasks import Linear
from icljax.training import MetaMAML, Train
from icljax.training.trainer import MAX_STEPS_PER_CALL, Trainer

Steps = Callable[[int], Any]

_SECONDS_PER_TURN = 0.5


def case(name: str) -> ModelSpec:
    """Garg et al.'s tokens and optimizer, at batch 64 in float32."""
    task = Linear(dim=5, points=11) if name in ("gpt2_small", "maml") else Linear(dim=20, points=41)
    sizes = {"width": 64, "layers": 3, "heads": 2}
    if name == "gpt2_paper":
        sizes = {"width": 256, "layers": 12, "heads": 8}
    if name in ("mamba", "hyena", "deltanet", "gla", "mamba2"):
        sizes = {"width": 64, "layers": 4, "mixers": (name,), "learned_positions": False}
    spec = ModelSpec(
        task=task,
        model={"kind": "icl", "encoding": "interleaved", "initializer": "gpt2", **sizes},
        train=Train(optimizer="adam", learning_rate=1e-4, schedule="constant", clip=0.0),
    )
    if name == "maml":  # One domain a step, with 64 tasks to adapt on and 64 to score.
        return spec.replace(objective=MetaMAML(), train=spec.train.replace(batch_size=1))
    return spec


CASES = ("gpt2_small", "gpt2_paper", "mamba", "hyena", "deltanet", "maml")


def seconds(work: Callable[..., Any], *args: Any) -> float:
    """Of one call."""
    began = time.perf_counter()
    jax.block_until_ready(work(*args))
    return time.perf_counter() - began


def own_steps(trainer: Trainer) -> Steps:
    """Trains on from where the last call ended."""
    key, step = jax.random.key(0), 0
    state = trainer.place(jax.jit(trainer.init)(Program(trainer.learner.init)(key)))

    def steps(count: int) -> None:
        nonlocal state, step
        state, _ = trainer.advance(state, key, step, count)
        step += count

    return steps


def peak_bytes(trainer: Trainer) -> int:
    """What the compiler sets aside for a step, over all devices: weights, optimizer and scratch."""
    shapes = jax.eval_shape(trainer.init, weight_shapes(trainer.learner))
    state = trainer.place(jax.tree.map(jnp.zeros_like, shapes))
    memory = trainer.executable(state).memory_analysis()
    return trainer.mesh.size * (memory.argument_size_in_bytes + memory.temp_size_in_bytes)


def operations(spec: ModelSpec) -> float:
    """Six for each dense weight and token, and three times that in a second-order step."""
    leaves = jax.tree.leaves_with_path(weight_shapes(spec.learner))
    names = ((jax.tree_util.keystr(path), leaf.size) for path, leaf in leaves)
    dense = sum(size for name, size in names if "kernel" in name and "filter" not in name)
    maml, passes = spec.objective, spec.train.batch_size
    if isinstance(maml, MetaMAML):
        passes *= 3 * maml.inner_steps * maml.support_tasks + maml.query_tasks
    return 6 * dense * 2 * spec.task.points * passes


def matrix_rate(trainer: Trainer) -> float:
    """Operations a second in a large product on each device, at the best of a few tries."""
    side = 1024 if jax.default_backend() == "cpu" else 8192
    product, a = Program(lambda a: a @ a, mesh=trainer.mesh), jnp.ones((side, side))
    return trainer.mesh.size * 2 * side**3 / min(seconds(product, a) for _ in range(20))


def measure(name: str, turns: int) -> dict[str, Any]:
    """One case's row. Times are medians over the turns."""
    spec = case(name)
    trainer = Trainer(spec.learner, spec.objective, spec.train)
    entrants = {"icljax": own_steps(trainer)}
    if importlib.util.find_spec("torch"):
        entrants |= importlib.import_module("benchmarks.peers").variants(spec)
    first = {entrant: seconds(steps, 1) for entrant, steps in entrants.items()}
    counts = {
        entrant: max(1, min(MAX_STEPS_PER_CALL, int(_SECONDS_PER_TURN / seconds(steps, 1))))
        for entrant, steps in entrants.items()
    }
    times: dict[str, list[float]] = {entrant: [] for entrant in entrants}
    for _ in range(turns):
        for entrant, steps in entrants.items():
            time.sleep(0.2)  # The last entrant's threads spin for a moment.
            times[entrant].append(seconds(steps, counts[entrant]) / counts[entrant])
    medians = {entrant: statistics.median(values) for entrant, values in times.items()}
    ours = medians.pop("icljax")
    peer, rate = min(medians, key=medians.__getitem__, default=None), matrix_rate(trainer)
    return {
        "case": name,
        "icljax_ms": 1e3 * ours,
        "peer_ms": peer and 1e3 * medians[peer],
        "peer": peer,
        "speedup": peer and medians[peer] / ours,
        "compile_s": first["icljax"] - ours,
        "peak_mb": peak_bytes(trainer) / 1e6,
        "share_of_matrix_rate": operations(spec) / ours / rate,
        "matrix_gflops": rate / 1e9,
        "variants": {
            entrant: {"ms": 1e3 * median, "first_step_s": first[entrant]}
            for entrant, median in medians.items()
        },
    }


def main() -> None:
    """Prints a table, and rewrites the file after each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="A JSON file for the rows.")
    parser.add_argument("--cases", nargs="+", choices=(*CASES, "gla", "mamba2"), default=CASES)
    parser.add_argument("--turns", type=int, choices=range(1, 100), default=5, metavar="1..99")
    arguments = parser.parse_args()
    if arguments.out and not arguments.out.parent.is_dir():
        parser.error(f"--out: {arguments.out.parent} is not a folder. Make it first.")
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # transformers would import kernels.py.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the GPU.
    jax.config.update("jax_enable_compilation_cache", False)
    use_cpu_cores()
    rows = []
    for name in arguments.cases:
        rows.append(measure(name, arguments.turns))
        if arguments.out:
            arguments.out.write_text(json.dumps(rows, indent=2) + "\n")
    print(text.table([{k: v for k, v in row.items() if k != "variants"} for row in rows]))


if __name__ == "__main__":
    main()
