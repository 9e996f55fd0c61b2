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
import itertools
import json
import math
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
import numpy as np
import psutil

import icljax.main
from icljax.experiments import Training
from icljax.reporting import Report, render
from icljax.runs import store
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.history import kept_checkpoints, watched_rows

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
HISTORY = ["--config.train.keep=40", "--config.watch=[{'at': 45, 'prompts': 16}]"]
# These hold the time that training took, so they must exist but may differ.
TIMED = ("models.csv", "models.tex", "report.json", "report.html", "provenance.json")
FORK = multiprocessing.get_context("fork")


class Run:
    """The command in a forked process, which tells through shared memory what it is doing.

    A *stretch* is one stay in a phase, such as the training between two saves.
    """

    def __init__(self, workdir):
        self.workdir, self.shared = workdir, mmap.mmap(-1, 256)
        self.log = workdir.with_suffix(".log")
        self.process = FORK.Process(target=self.main)
        self.process.start()
        self.usage = psutil.Process(self.process.pid)

    @property
    def clock(self):
        """Its CPU seconds. Unlike time on the wall, they do not depend on the machine's load."""
        return sum(self.usage.cpu_times()[:2])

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
        self.mark(store, "train_to_the_end", "training", None)
        self.mark(Checkpoints, "_commit", "saving", "training")
        self.mark(Training, "findings", "scoring", "reporting")
        with self.log.open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        sys.argv = ["icljax", *FLAGS, f"--workdir={self.workdir}"]
        try:
            icljax.main.main()
        except SystemExit as stop:
            assert not stop.code
        self.shared.write_byte(len(PHASES) + 1)
        self.workdir.with_suffix(".json").write_text(json.dumps(contents(self.workdir)))

    def reach(self, stretch, seconds=math.inf):
        """Waits for a stretch to begin or the clock to show `seconds`, and gives the clock."""
        while (now := self.clock) < seconds and not self.shared[stretch]:
            assert self.usage.status() != psutil.STATUS_ZOMBIE, self.log.read_text()
            time.sleep(0.005)
        return now

    def finish(self):
        """Waits for the end, and gives the `contents` of the workdir."""
        self.process.join(600)  # Against a hang.
        self.process.kill()
        log = self.log.read_text()
        assert self.process.exitcode == 0, log
        assert "damaged" not in log and "Traceback" not in log, log
        return json.loads(self.workdir.with_suffix(".json").read_text())

    def timed(self):
        """The phase and the CPU seconds of each stretch, up to the end of the report."""
        starts = []
        while "reporting" not in self.stretches[: len(starts) - 1] or not starts:
            starts.append(self.reach(len(starts)))
        seconds = [end - start for start, end in itertools.pairwise(starts)]
        return list(zip(self.stretches, seconds, strict=False))


def contents(workdir):
    """A hash of each stored array and file."""
    found = {}
    for folder in workdir.glob("models/*/seed*"):
        arrays = jax.tree.leaves_with_path(Checkpoints(folder).newest().arrays)
        found |= {f"{folder.name} {path}": array.tobytes() for path, array in arrays}
        for step in (kept := kept_checkpoints(folder)).steps():
            arrays = jax.tree.leaves_with_path(kept.at(step).arrays)
            found |= {f"{folder.name} {step} {path}": array.tobytes() for path, array in arrays}
        found[f"{folder.name} history"] = repr(list(watched_rows(folder))).encode()
        (events,) = (folder / "tensorboard").iterdir()
        found[f"{folder.name} events"] = b"%d" % events.stat().st_size
    (report,) = workdir.glob("train-*")
    assert len(Report(report).to_frame("models")) == len(list(workdir.glob("models/*/seed*")))
    for file in [*workdir.glob("models/*/seed*/*.json*"), *report.rglob("[!.]*.*")]:
        found[str(file.relative_to(workdir))] = b"" if file.name in TIMED else file.read_bytes()
    for file in report.glob("scores/*.npz"):  # Its index has the table of models, with times.
        with np.load(file) as arrays:
            scores = b"".join(arrays[name].tobytes() for name in arrays if name != "index")
        found[str(file.relative_to(workdir))] = scores
    return {name: hashlib.sha256(data).hexdigest() for name, data in found.items()}


def trial(workdir, stretch, delay, expected):
    """Kills one run and finishes it. Gives the phase that it died in, if it died in one."""
    run = Run(workdir)
    run.reach(stretch + 1, run.reach(stretch) + delay)
    run.process.kill()
    run.process.join()
    if run.process.exitcode != -signal.SIGKILL or not run.stretches[-1]:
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


def kill_repeatedly(kills, seed, models, history, root):
    """Spreads the kills evenly over the phases, and gives the count for each."""
    jax.config.update("jax_compilation_cache_dir", str(root / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_num_cpu_devices", min(models, 2))
    FLAGS.extend([f"--config.seeds={models}", *HISTORY * history])
    for module in ("orbax.checkpoint", "pandas", "matplotlib.backends.backend_pdf"):
        importlib.import_module(module)
    gc.freeze()  # A fork then need not copy what was imported.
    expected = Run(root / "cold").finish()
    render(next(root.glob("cold/train-*")))  # Loads the fonts once for all runs.
    stretches = (warm := Run(root / "warm")).timed()
    assert warm.finish() == expected
    files = {Path(name).name for name in expected}
    assert {"results.csv", "claims.json"} <= files and ("history.csv" in files) == history
    draw, counts = random.Random(seed), collections.Counter()
    for attempt in range(4 * kills):  # A run may move on or end before its kill.
        phase = min(PHASES, key=counts.__getitem__)
        # Short stretches count too: the steps between two saves take a moment, unlike tracing.
        own = [i for i, (name, seconds) in enumerate(stretches) if name == phase and seconds]
        stretch = draw.choice(own)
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
    parser.add_argument("--models", type=int, default=1, help="Three take turns on two devices.")
    parser.add_argument("--history", action="store_true", help="Keeps and watches some steps.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(kill_repeatedly(**vars(arguments), root=Path(scratch))))
