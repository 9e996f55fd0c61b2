"""Time and peak memory of whole commands, at their usual size and at ten times one part of it.

    python benchmarks/growth.py [--cases NAME ...]

It needs Linux or macOS. Nothing compiled is kept, so each command pays for its own compilation.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from icljax.reporting import text
from icljax.reporting.tables import read_table

_USUAL = {
    "task.points": 41,
    "model.width": 32,
    "model.layers": 2,
    "train.steps": 100,
    "train.batch_size": 16,
    "train.optimizer": "adam",
    "seeds": 1,
    "test_prompts": 256,
}
# The mixer, and the field that grows.
CASES = {
    "steps": ("attention", "train.steps"),
    "seeds": ("attention", "seeds"),
    "prompts": ("attention", "test_prompts"),
    **{f"{mixer}_context": (mixer, "task.points") for mixer in ("attention", "mamba", "hyena")},
}


def run(fields: dict[str, object]) -> dict[str, float]:
    """One `configs/train.py`, in a new workdir."""
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "icljax.main", "--config=train", f"--workdir={workdir}"]
        command += [f"--config.{field}={value}" for field, value in fields.items()]
        env, quiet = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}, subprocess.DEVNULL
        began = time.perf_counter()
        process = subprocess.Popen(command, env=env, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            sys.exit(f"This failed. Run it to see why: {' '.join(command)}")
        models = read_table(next(Path(workdir).glob("train-*")), "models")
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return {"seconds": seconds, "peak_mb": peak, "ms_per_step": float(models[0]["ms_per_step"])}


def main() -> None:
    """Prints a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    rows = {}
    for mixer, field in map(CASES.__getitem__, parser.parse_args().cases):
        usual = _USUAL | {"model.mixers": mixer}
        for change, fields in (("none", {}), (field, {field: 10 * _USUAL[field]})):
            if (mixer, change) not in rows:
                rows[mixer, change] = {"mixer": mixer, "ten_times": change} | run(usual | fields)
    print(text.table(list(rows.values())))


if __name__ == "__main__":
    main()
