"""Saving checkpoints while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from icljax.runs.checkpoints import Checkpoints
from icljax.runtime.hosts import from_leader
from icljax.training.loop import Snapshot


class Saver:
    """Writes checkpoints in order, in a thread of the leader. Every process makes the same calls.

    Leaving it as a context waits for what has been started.
    """

    def __enter__(self) -> Self:
        self._thread, self._started = ThreadPoolExecutor(1), list[Future[None]]()
        return self

    def start(self, folder: Path, snapshot: Snapshot) -> None:
        """Copies the snapshot now, and raises `DivergenceError` if it is not finite."""
        write = Checkpoints(folder).writer
        from_leader(lambda: self._started.append(self._thread.submit(write(snapshot))))

    def wait(self) -> None:
        """Returns once all are on disk, or raises the first one's error."""
        started, self._started = self._started, []
        from_leader(lambda: [future.result() for future in started])

    def __exit__(self, error: Any, *_: Any) -> None:
        with self._thread:
            if not error:
                self.wait()
