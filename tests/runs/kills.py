"""Kills the command line at random moments, runs it again, and compares what it stored.

    python tests/runs/kills.py --kills=100 --seed=0

This process imports icljax but never starts JAX's back end, so it can fork for each run. That and
a warm compilation cache make a run take seconds.
"""

import argparse
import collections
import gc
import hashlib
import importlib
import json
import mmap
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import jax

import icljax.main
from icljax.experiments import Training
from icljax.reporting import Report, render
from icljax.runs import Store
from icljax.runs.checkpoints import Checkpoints

PHASES = ("training", "saving", "scoring", "reporting")
FIELDS = {
    "task.dim": 2,
    "model.width": 8,
    "model.heads": 1,
    "test_prompts": 16,
    "train.steps": 90,
    "train.batch_size": 4,
    "train.optimizer": "adam",
    "train.log_every": 7,
    "train.checkpoint_every": 30,
    "train.patience": 9,
    "train.validate_every": 20,
    "train.validation_size": 4,
}
FLAGS = ["--config=train:smoke", *(f"--config.{path}={value}" for path, value in FIELDS.items())]
# These hold the time that training took, so they must exist but may differ.
TIMED = ("models.csv", "models.tex", "report.json", "report.html", "provenance.json")
FORK = multiprocessing.get_context("fork")


class Run:
    """The command in a forked process, which tells through shared memory what it is doing.

    A *stretch* is one stay in a phase, such as the training between two saves.
    """

    def __init__(self, workdir):
        self.workdir, self.shared = workdir, mmap.mmap(-1, 256)
        self.process = FORK.Process(target=self.main)
        self.process.start()

    @property
    def stretches(self):
        """The phase of each stretch so far, with None for the work between phases."""
        return [(*PHASES, None)[number - 1] for number in self.shared[:] if number]

    def mark(self, owner, method, during, after):
        def enter(phase):
            self.shared.write_byte((*PHASES, None).index(phase) + 1)

        def marked(*args, original=getattr(owner, method), **options):  # noqa: B008
            enter(during)
            result = original(*args, **options)
            enter(after)
            return result

        setattr(owner, method, marked)

    def main(self):
        self.mark(Store, "_train", "training", None)
        self.mark(Checkpoints, "write", "saving", "training")
        self.mark(Training, "findings", "scoring", "reporting")
        with open(self.workdir.with_suffix(".log"), "w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        sys.argv = ["icljax", *FLAGS, f"--workdir={self.workdir}"]
        try:
            icljax.main.main()
        except SystemExit as stop:
            assert not stop.code
        self.shared.write_byte(len(PHASES) + 1)
        self.workdir.with_suffix(".json").write_text(json.dumps(contents(self.workdir)))

    def reach(self, stretch):
        """Waits for a stretch to begin, and says whether it did."""
        while not self.shared[stretch] and self.process.is_alive():
            time.sleep(0.002)
        return bool(self.shared[stretch])

    def finish(self):
        """Waits for the end, and gives the `contents` of the workdir."""
        self.process.join(600)  # Against a hang.
        self.process.kill()
        log = self.workdir.with_suffix(".log").read_text()
        assert self.process.exitcode == 0, log
        assert "damaged" not in log and "Traceback" not in log, log
        return json.loads(self.workdir.with_suffix(".json").read_text())

    def timed(self):
        """Waits for the end, and gives the phase and the seconds of each stretch."""
        starts = []
        while self.reach(len(starts)):
            starts.append(time.monotonic())
        seconds = [b - a for a, b in zip(starts, [*starts[1:], time.monotonic()], strict=True)]
        return list(zip(self.stretches, seconds, strict=True))


def contents(workdir):
    """A hash of each stored array and file."""
    found = {}
    for folder in workdir.glob("models/*/seed*"):
        arrays = jax.tree.leaves_with_path(Checkpoints(folder).newest().arrays)
        found |= {f"{folder.name} {path}": array.tobytes() for path, array in arrays}
        (events,) = (folder / "tensorboard").iterdir()
        found[f"{folder.name} events"] = b"%d" % events.stat().st_size
    (report,) = workdir.glob("train-*")
    assert len(Report(report).to_frame("models")) == 1
    for file in [*workdir.glob("models/*/seed*/*.json*"), *report.rglob("[!.]*.*")]:
        found[str(file.relative_to(workdir))] = b"" if file.name in TIMED else file.read_bytes()
    return {name: hashlib.sha256(data).hexdigest() for name, data in found.items()}


def trial(workdir, stretch, delay, expected):
    """Kills one run and finishes it. Gives the phase that it died in, if it died in one."""
    run = Run(workdir)
    assert run.reach(stretch), workdir.with_suffix(".log").read_text()
    time.sleep(delay)
    run.process.kill()
    run.process.join()
    if run.process.exitcode != -signal.SIGKILL:
        return None
    saved = {
        folder: int(paths[0].name)
        for folder in workdir.glob("models/*/seed*")
        if (paths := Checkpoints(folder).paths())
    }
    found = Run(workdir).finish()
    moment = f"after a kill {delay:.3f} s into stretch {stretch}"
    different = sorted({name for name, _ in found.items() ^ expected.items()})
    assert not different, f"{different} differ {moment}"
    for folder, step in saved.items():
        starts = [start["from_step"] for start in json.loads((folder / TIMED[-1]).read_text())]
        wanted = [0] if step == FIELDS["train.steps"] else [0, step]
        assert starts == wanted, f"{folder.name} had step {step}, and began at {starts} {moment}"
    return run.stretches[-1]


def kill_repeatedly(kills, seed, root):
    """Spreads the kills evenly over the phases, and gives the count for each."""
    jax.config.update("jax_compilation_cache_dir", str(root / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_num_cpu_devices", 1)
    for module in ("orbax.checkpoint", "pandas", "matplotlib.backends.backend_pdf"):
        importlib.import_module(module)
    gc.freeze()  # A fork then need not copy what was imported.
    expected = Run(root / "cold").finish()
    render(next(root.glob("cold/train-*")))  # Loads the fonts once for all runs.
    stretches = (warm := Run(root / "warm")).timed()
    assert warm.finish() == expected
    assert {"results.csv", "claims.json"} <= {Path(name).name for name in expected}
    draw, counts = random.Random(seed), collections.Counter()
    for attempt in range(4 * kills):  # A run may move on or end before its kill.
        phase = min(PHASES, key=counts.__getitem__)
        stretch = draw.choice([i for i, (own, _) in enumerate(stretches) if own == phase])
        delay = draw.uniform(0, stretches[stretch][1])
        if hit := trial(root / f"trial{attempt}", stretch, delay, expected):
            counts[hit] += 1
            print(f"{counts.total()}: killed while {hit}", file=sys.stderr)
        if counts.total() >= kills and len(counts) >= min(kills, len(PHASES)):
            break
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(kill_repeatedly(arguments.kills, arguments.seed, Path(scratch))))
