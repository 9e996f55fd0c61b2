"""Training scalars, in `metrics.jsonl` and for TensorBoard."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorboardX import SummaryWriter

from icljax.runs.files import write_atomically

Record = dict[str, float]


def read_scalars(folder: Path) -> list[Record]:
    """The records of a model, less any line that is damaged or was cut short."""
    path, records = folder / "metrics.jsonl", []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError, TypeError):
            record = json.loads(line)
            if "step" in record and "loss" in record:
                records.append(record)
    return records


def has_validation(folder: Path) -> bool:
    """Whether a model's validation loss was logged."""
    return any("validation_loss" in record for record in read_scalars(folder))


@contextlib.contextmanager
def scalar_log(folder: Path, step: int) -> Iterator[Callable[[Record], None]]:
    """Gives a function that logs one record. Records after `step` go, since those steps rerun."""
    path, events = folder / "metrics.jsonl", folder / "tensorboard"
    kept = [record for record in read_scalars(folder) if record["step"] <= step]
    write_atomically(path, "".join(json.dumps(record) + "\n" for record in kept))
    shutil.rmtree(events, ignore_errors=True)
    with path.open("a") as lines, SummaryWriter(str(events), flush_secs=10) as board:

        def plot(record: Record) -> None:
            for name in record.keys() - {"step"}:
                board.add_scalar(name, record[name], record["step"])

        def log(record: Record) -> None:
            print(json.dumps(record), file=lines, flush=True)
            plot(record)

        for record in kept:
            plot(record)
        yield log
