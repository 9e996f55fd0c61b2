"""Keeping the other processes waiting while the leader embeds, which can take hours."""

import threading
from collections.abc import Callable
from typing import TypeVar

from icljax.runtime.hosts import from_leader, is_leader

Result = TypeVar("Result")

_SECONDS_BETWEEN_MESSAGES = 10.0


def from_slow_leader(function: Callable[[], Result]) -> Result:
    """As `from_leader`, for a function that may take any time.

    Processes give up on a peer that stays silent, on CPUs after 30 seconds at their first
    exchange. So a thread of the leader keeps telling them whether `function` has finished.
    """
    finished = threading.Event()

    def wait() -> None:
        while not from_leader(lambda: finished.wait(_SECONDS_BETWEEN_MESSAGES)):
            pass

    def lead() -> Result:
        thread = threading.Thread(target=wait, daemon=True)
        thread.start()
        try:
            return function()
        finally:
            finished.set()
            thread.join()

    if not is_leader():
        wait()
    return from_leader(lead)
