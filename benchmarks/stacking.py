"""Times one small model's training step against that of many seeds at once.

    python benchmarks/stacking.py [SEEDS]

It also says whether the same steps, taken twice, end in the same bits.
"""

import sys
import timeit
from typing import Any

import jax
import numpy as np

from icljax.learners import InContext
from icljax.runtime import use_cpu_cores
from icljax.tasks import Linear
from icljax.training import Plain, Train
from icljax.training.model_batch import ModelBatch
from icljax.training.optimizers import Rates
from icljax.training.trainer import Member, Trainer

MODEL = InContext(task=Linear(dim=5, points=11), width=64, layers=3, heads=2)
STEPS = 20


def measure(trainer: Trainer) -> tuple[float, bool]:
    """The seconds of a step for all of its models, and whether they repeat."""
    keys = map(jax.random.key, range(trainer.slots))
    members = [Member(trainer.first_state(key), key, Rates.of(trainer.train)) for key in keys]

    def steps(loaded: Any) -> Any:
        return trainer.advance_all(loaded, [0] * trainer.slots, STEPS)[0]

    ends = [jax.tree.leaves(trainer.unload(steps(trainer.load(members)))) for _ in range(2)]
    loads = [trainer.load(members) for _ in range(3)]
    seconds = min(timeit.repeat(lambda: steps(loads.pop()), number=1, repeat=3)) / STEPS
    return seconds, all(map(np.array_equal, *ends))


def main(seeds: str = "64") -> None:
    """Prints a line for one model, and one for the stack."""
    use_cpu_cores()
    alone, same = measure(Trainer(MODEL, Plain(), Train()))
    print(f"1 model: {1e3 * alone:.3g} ms a step. Same bits twice: {same}.", flush=True)
    stack, same = measure(ModelBatch(MODEL, Plain(), Train(), 1, int(seeds)))
    ratio = f"the time of {stack / alone:.3g}"
    print(f"{seeds} models: {1e3 * stack:.3g} ms a step, {ratio}. Same bits twice: {same}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
