"""What a model leaves behind as it trains: the weights of kept steps, and its watches' scores."""

import functools
import math
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from icljax.core import FieldError, Learner, to_plain
from icljax.core.shapes import Params
from icljax.core.version import __version__
from icljax.evaluation import Watch
from icljax.learners.sizing import weight_shapes
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.files import digest
from icljax.runs.scalars import Log
from icljax.runs.spec import ModelSpec
from icljax.runtime.edits import source_hash
from icljax.runtime.hosts import from_leader
from icljax.training.loop import Progress, Snapshot
from icljax.training.trainer import State


def kept_checkpoints(folder: Path) -> Checkpoints:
    """The weights that `Train.keep` names, which nothing deletes."""
    return Checkpoints(folder, "kept", keep_last=None)


def stored_steps(folder: Path) -> dict[int, Checkpoints]:
    """Each step whose weights are in a model's folder, and the checkpoints that hold them."""
    places = Checkpoints(folder), kept_checkpoints(folder)
    return {step: checkpoints for checkpoints in places for step in checkpoints.steps()}


def _watch_log(folder: Path, name: str) -> Log:
    return Log(folder / "watched" / f"{name}.jsonl", folder / "watched" / name)


def log_name(watch: Watch, learner: Learner) -> str:
    """A hash of the watch's fields, and then of any code of the user's that its scores run."""
    fields = digest(
        [__version__, to_plain(watch.replace(at=1), defaults=False), source_hash(watch)]
    )
    return "-".join(filter(None, [fields, watch.identity(learner)]))


def watched_steps(spec: ModelSpec, watches: Sequence[Watch]) -> dict[Watch, tuple[int, ...]]:
    """When each watch scores a model. Raises `FieldError` if one cannot."""
    for name, count in Counter(watch.label(spec.learner) for watch in watches).items():
        if count > 1:
            raise FieldError("watch", f"two are called {name!r}. Give each its own name.")
    return {watch: watch.steps(spec.learner, spec.train.steps) for watch in watches}


def watched_rows(folder: Path, logs: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """The scores in some of a model's logs, or in all, by watch and then by step."""
    owners: dict[str, str] = {}
    for log in logs or sorted(path.stem for path in folder.glob("watched/*.jsonl")):
        for record in sorted(_watch_log(folder, log).read(), key=lambda record: record["step"]):
            step = int(record.pop("step"))
            for key, value in record.items():
                name, _, metric = key.rpartition("/")
                if owners.setdefault(key, log) != log:  # A watch was edited, and kept its name.
                    name = f"{name} ({log})"
                yield {"watch": name, "metric": metric, "step": step, "score": value}


class History:
    """One model's kept steps and watches. Only the holder of its lock may use it.

    A step is recorded just once. Every process must make the same calls.
    """

    def __init__(self, folder: Path, spec: ModelSpec, seed: int, watches: Sequence[Watch]) -> None:
        self.folder, self.spec, self.seed = folder, spec, seed
        self._kept = kept_checkpoints(folder)
        self._logs = {watch: _watch_log(folder, log_name(watch, spec.learner)) for watch in watches}
        self._unscored = {
            watch: {*steps} - from_leader(functools.partial(_scored_steps, self._logs[watch]))
            for watch, steps in watched_steps(spec, watches).items()
        }
        wanted = spec.train.kept_steps
        self._unkept = {*wanted} - {*from_leader(self._kept.steps)} if wanted else set()

    def missing(self, until: float = math.inf) -> list[int]:
        """The steps that are still to be kept or scored."""
        return sorted(
            step for step in self._unkept.union(*self._unscored.values()) if step <= until
        )

    def record(self, step: int, params: Params, seconds: float = 0.0) -> None:
        """Keeps and scores the weights after `step` steps, as far as that is wanted."""
        if step in self._unkept:
            self._kept.save(Snapshot(State(params, ()), Progress(step, False, seconds)))
            self._unkept.remove(step)
        for watch, steps in self._unscored.items():
            if step in steps:
                name, learner = watch.label(self.spec.learner), self.spec.learner
                scores = watch.scores(learner, params, self.seed)
                record = {"step": step} | {f"{name}/{k}": value for k, value in scores.items()}
                from_leader(functools.partial(self._logs[watch].append, record))
                steps.remove(step)

    def record_stored(self) -> None:
        """Records each missing step whose weights are on disk."""
        stored = from_leader(lambda: stored_steps(self.folder)) if self.missing() else {}
        for step in sorted(stored.keys() & self.missing()):
            found = stored[step].at(step)
            params = found.last_params(weight_shapes(self.spec.learner))
            self.record(step, params, found.progress.seconds)


def _scored_steps(log: Log) -> set[int]:
    """The steps in a watch's log, which this first clears of stale and broken records."""
    for other in log.lines.parent.glob(f"{log.lines.stem.partition('-')[0]}*.jsonl"):
        if other != log.lines:  # The same watch, scored by code that has since been edited.
            other.unlink()
            shutil.rmtree(other.with_suffix(""), ignore_errors=True)
    records = log.read()
    if log.lines.exists() and not log.lines.read_bytes().endswith(b"\n"):  # A kill cut it short.
        log.rewrite(records)
    return {int(record["step"]) for record in records}
