"""Whole commands and calls, in turns with another checkout of icljax.

    git worktree add ../before 0116fa9 && python benchmarks/commands.py ../before [--cases NAME ...]

Nothing compiled is kept, so each command pays for its own compilation.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from icljax.reporting import text

_PREDICT = """
import timeit, numpy as np, icljax
task = icljax.tasks.Linear(dim=20, points=41)
model = icljax.train(task, {"width": 64, "layers": 3}, steps=1, batch_size=2, optimizer="adam")
x = np.random.default_rng(0).normal(size=(1040, 20))
print(min(timeit.repeat(lambda: model.predict(x[:40], x[:40, 0], x[40:]), number=1, repeat=10)))
"""
# The speedrun's step, after a model of one layer has paid what only the first compilation costs.
_COMPILE = """
import sys, time, jax, numpy as np, icljax
from icljax.training.trainer import Trainer
from icljax.main import use_cpu_cores  # Every release has it here.
use_cpu_cores()
for layers in (1, int(sys.argv[1])):
    mixers = (icljax.models.Attention(normaliser="linear", mlp=False, taps=2),)
    task = icljax.tasks.Linear(dim=20, points=41)
    model = icljax.learners.InContext(task=task, width=32, heads=1, layers=layers, mixers=mixers)
    trainer = Trainer(model, icljax.training.Plain(), icljax.training.Train(batch_size=32))
    shapes = jax.eval_shape(lambda: trainer.init(model.init(jax.random.key(0))))
    state = trainer.place(jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), shapes))
    began = time.perf_counter()
    trainer.executable(state)
print(time.perf_counter() - began)
"""
# A step of one case of training.py, as that checkout defines it.
_STEP = """
import statistics, sys
from benchmarks.training import Trainer, case, own_steps, seconds, use_cpu_cores
use_cpu_cores()
spec = case(sys.argv[1])
steps = own_steps(Trainer(spec.learner, spec.objective, spec.train))
steps(1)
count = max(1, min(100, int(1 / seconds(steps, 1))))
print(statistics.median(seconds(steps, count) / count for _ in range(5)))
"""
_STEPS = ("gpt2_small", "gpt2_paper", "mamba", "hyena", "maml")
_MAIN = ("-m", "icljax.main")
CASES = {
    "jax": ("-c", "import jax, flax.linen, optax"),
    "import": ("-c", "import icljax"),
    "predict": ("-c", _PREDICT),
    "layers3": ("-c", _COMPILE, "3"),
    "layers24": ("-c", _COMPILE, "24"),
    "smoke": (*_MAIN, "--config={root}/configs/m2icl.py:smoke"),
    "main": (*_MAIN, "--config={root}/configs/m2icl.py"),
    "seeds": (*_MAIN, "--config={root}/configs/train.py", "--config.seeds=4"),
    **{name: ("-c", _STEP, name) for name in _STEPS},
}
_TIME_THEMSELVES = ("predict", "layers3", "layers24", *_STEPS)
_TURNS = {"jax": 5, "import": 5} | dict.fromkeys(_STEPS, 3)


def seconds(case: str, root: Path) -> float:
    """Of one run with the package in `root`, in an empty folder."""
    command = [sys.executable, *(part.replace("{root}", str(root)) for part in CASES[case])]
    env = os.environ | {"PYTHONPATH": str(root), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        elapsed = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{case} failed in {root}:\n{done.stderr[-1000:]}")
    return float(done.stdout) if case in _TIME_THEMSELVES else elapsed


def main() -> None:
    """Prints a table of median times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="The root of the other checkout.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    if not (arguments.other / "icljax" / "main.py").is_file():
        parser.error(f"{arguments.other} has no icljax/main.py. Pass the root of a checkout.")
    roots, rows = (arguments.other.resolve(), Path(__file__).resolve().parents[1]), []
    for case in arguments.cases:
        turns = [[seconds(case, root) for root in roots] for _ in range(_TURNS.get(case, 1))]
        other, this = map(statistics.median, zip(*turns, strict=True))
        rows.append({"case": case, "other_s": other, "this_s": this, "speedup": other / this})
    print(text.table(rows))


if __name__ == "__main__":
    main()
