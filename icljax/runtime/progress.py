"""Progress bars. A whole run has just one, which each of its stages moves."""

import contextlib
import contextvars
from collections.abc import Callable, Collection, Iterator
from time import monotonic
from typing import Any, TypeVar

from tqdm.auto import tqdm

from icljax.runtime.hosts import is_leader

Item = TypeVar("Item")
Report = Callable[..., None]  # Takes how much of a stage is done, and optionally a note.

# The time left follows the forecast at first, and the pace so far after about this long.
_SECONDS_TO_TRUST_THE_PACE = 20.0
_MIN_SHARE_LEFT = 0.03  # A run that outlasts its forecast is still not finished.


def _bar(**options: Any) -> tqdm:
    """Only the leader shows a bar. tqdm obeys `TQDM_DISABLE` unless it is given `disable`."""
    return tqdm(mininterval=1, **options, **({} if is_leader() else {"disable": True}))


class _WholeRun:
    """A bar that counts the seconds which the finished work was forecast to take."""

    def __init__(self, seconds: float) -> None:
        layout = "{percentage:3.0f}%|{bar:10}| {desc}"
        self.bar = _bar(total=seconds, bar_format=layout, miniters=0, dynamic_ncols=True)
        self.total, self.done, self.began = seconds, 0.0, monotonic()

    def show(self, stage: str, seconds: float = 0.0) -> None:
        """Names the present stage, and adds the forecast seconds of newly finished work."""
        self.done += seconds
        self.bar.total = self.total = max(self.total, self.done / (1 - _MIN_SHARE_LEFT))
        elapsed, trust = monotonic() - self.began, _SECONDS_TO_TRUST_THE_PACE
        left = (self.total - self.done) * (elapsed + trust) / (self.done + trust)
        self.bar.set_description_str(f"{tqdm.format_interval(left)} left, {stage}", refresh=False)
        self.bar.update(self.done - self.bar.n)

    def finish(self) -> None:
        """Fills the bar."""
        elapsed = tqdm.format_interval(monotonic() - self.began)
        self.bar.set_description_str(f"done in {elapsed}", refresh=False)
        self.bar.n = self.total


_RUN: contextvars.ContextVar[_WholeRun | None] = contextvars.ContextVar("run", default=None)


@contextlib.contextmanager
def whole_run(seconds: float) -> Iterator[None]:
    """Shows one bar for all the stages within, which are forecast to take this long in all."""
    run = _WholeRun(seconds)
    token = _RUN.set(run)
    try:
        yield
        run.finish()
    finally:
        _RUN.reset(token)
        run.bar.close()


@contextlib.contextmanager
def stage(
    label: str, seconds: Callable[[], float] = float, *, total: int, unit: str, initial: int = 0
) -> Iterator[Report]:
    """A part of a run. It gives a function to call with how many of its `total` units are done.

    Outside a `whole_run`, it has a bar of its own.

    Args:
      label: What is being done.
      seconds: Gives the forecast for all of its units. Only a `whole_run` asks for it.
      total: How many units it has.
      unit: What they are.
      initial: How many were done before.
    """
    if not (run := _RUN.get()):
        with _bar(desc=label, unit=unit, total=total, initial=initial) as bar:

            def move_bar(done: int, note: str = "") -> None:
                bar.set_postfix_str(note, refresh=False)
                bar.update(done - bar.n)

            yield move_bar
        return
    counted, each = initial, seconds() / max(total, 1)

    def move_run(done: int, note: str = "") -> None:
        nonlocal counted
        details = ", ".join(filter(None, [f"{unit} {done:,} of {total:,}", note]))
        run.show(f"{label} ({details})", each * (done - counted))
        counted = done

    move_run(initial)
    run.bar.refresh()
    yield move_run
    run.done += each * (total - counted)  # A stage may end early. The next one moves the bar.


def tracked(label: str, unit: str, items: Collection[Item]) -> Iterator[Item]:
    """Each of some items, as a stage."""
    with stage(label, total=len(items), unit=unit) as report:
        for done, item in enumerate(items, start=1):
            yield item
            report(done)


def advance_run(label: str, seconds: float) -> None:
    """Counts a piece of finished work that is too small to be a stage."""
    if run := _RUN.get():
        run.show(label, seconds)
