"""Training scalars, in `metrics.jsonl` and for TensorBoard."""

from __future__ import annotations

import contextlib
import functools
import json
import shutil
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icljax.runs.files import write_atomically, writing

if TYPE_CHECKING:
    from tensorboardX.proto.event_pb2 import Event

Record = dict[str, float]


def _all_numbers(record: Any) -> bool:
    return isinstance(record, dict) and all(isinstance(v, int | float) for v in record.values())


def read_records(path: Path) -> list[Record]:
    """The records of a log, less any line that is damaged or was cut short."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError, TypeError):
            record = json.loads(line)
            if "step" in record and _all_numbers(record):
                records.append(record)
    return records


def read_scalars(folder: Path) -> list[Record]:
    """The training records of a model."""
    return [record for record in read_records(folder / "metrics.jsonl") if "loss" in record]


def has_validation(folder: Path) -> bool:
    """Whether a model's validation loss was logged."""
    return any("validation_loss" in record for record in read_scalars(folder))


def _framed(event: Event) -> bytes:
    """An event in TensorBoard's file format: its length and its bytes, each with a checksum."""
    from tensorboardX.record_writer import masked_crc32c

    data = event.SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _event(record: Record) -> bytes:
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary

    values = [Summary.Value(tag=k, simple_value=v) for k, v in record.items() if k != "step"]
    summary = Summary(value=values)
    return _framed(Event(wall_time=time.time(), step=int(record["step"]), summary=summary))


def rewrite_log(lines: Path, board: Path, records: list[Record]) -> None:
    """Starts a log afresh, as a file of JSON lines and as a folder for TensorBoard.

    tensorboardX's own writer is a thread, which loses events to a kill and hangs on a full disk.
    """
    from tensorboardX.proto.event_pb2 import Event

    events = board / f"events.out.tfevents.{int(time.time())}.icljax"
    with writing(lines):
        lines.parent.mkdir(exist_ok=True)
    write_atomically(lines, "".join(json.dumps(record) + "\n" for record in records))
    shutil.rmtree(board, ignore_errors=True)
    with writing(events):
        board.mkdir(exist_ok=True)
        header = _framed(Event(wall_time=time.time(), file_version="brain.Event:2"))
        events.write_bytes(header + b"".join(map(_event, records)))


def append_record(lines: Path, board: Path, record: Record) -> None:
    """Adds one record to a log, which it starts if need be."""
    if not (lines.exists() and any(board.glob("events.*"))):
        rewrite_log(lines, board, read_records(lines))
    events = max(board.glob("events.*"))
    for path, data in ((lines, f"{json.dumps(record)}\n".encode()), (events, _event(record))):
        with writing(path), path.open("ab") as file:
            file.write(data)


def scalar_log(folder: Path, step: int) -> Callable[[Record], None]:
    """A function that logs one record. Records after `step` go, since those steps run again."""
    lines, board = folder / "metrics.jsonl", folder / "tensorboard"
    rewrite_log(lines, board, [record for record in read_scalars(folder) if record["step"] <= step])
    return functools.partial(append_record, lines, board)
