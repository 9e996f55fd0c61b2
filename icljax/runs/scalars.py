"""Training scalars, in `metrics.jsonl` and for TensorBoard."""

import contextlib
import json
import shutil
import struct
import time
from pathlib import Path
from typing import Any, NamedTuple

from icljax.runs.files import write_atomically, writing

Record = dict[str, float]


class Log(NamedTuple):
    """Scalars by step, as a file of JSON lines and again as a folder for TensorBoard."""

    lines: Path
    board: Path

    @classmethod
    def of_training(cls, folder: Path) -> "Log":
        """The log of a model's losses."""
        return cls(folder / "metrics.jsonl", folder / "tensorboard")

    def read(self) -> list[Record]:
        """Its records, without any line that is damaged or was cut short."""
        records = []
        for line in self.lines.read_bytes().splitlines() if self.lines.exists() else ():
            with contextlib.suppress(ValueError, TypeError, AttributeError):
                record = json.loads(line)
                if "step" in record and all(isinstance(v, int | float) for v in record.values()):
                    records.append(record)
        return records

    def rewrite(self, records: list[Record]) -> None:
        """Starts it afresh, with these records."""
        write_atomically(self.lines, "".join(json.dumps(record) + "\n" for record in records))
        shutil.rmtree(self.board, ignore_errors=True)
        events = [_event(file_version="brain.Event:2"), *map(_scalars, records)]
        name = f"events.out.tfevents.{int(time.time())}.icljax"
        write_atomically(self.board / name, b"".join(events))

    def append(self, record: Record) -> None:
        """Adds one record, and starts the log if need be."""
        if not (self.lines.exists() and any(self.board.glob("events.*"))):
            self.rewrite(self.read())
        events, line = max(self.board.glob("events.*")), f"{json.dumps(record)}\n".encode()
        for path, data in ((self.lines, line), (events, _scalars(record))):
            with writing(path), path.open("ab") as file:
                file.write(data)


def read_scalars(folder: Path) -> list[Record]:
    """The training records of a model."""
    return [record for record in Log.of_training(folder).read() if "loss" in record]


def _scalars(record: Record) -> bytes:
    values = [{"tag": k, "simple_value": v} for k, v in record.items() if k != "step"]
    return _event(step=int(record["step"]), summary={"value": values})


def _event(**fields: Any) -> bytes:
    """An event in TensorBoard's file format: its length and its bytes, each with a checksum.

    tensorboardX's own writers cannot append to a file, and wait for the disk at every flush.
    """
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    data = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
