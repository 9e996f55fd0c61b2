"""The result of auditing a task."""

from typing import NamedTuple

from icljax.core import Task

SOLVED = 0.02  # A shortcut with less than this share of a constant's error solves the task.


class Check(NamedTuple):
    """One measurement, which is a fault if it is on the wrong side of `limit`."""

    name: str
    value: float
    limit: float
    flagged: bool
    meaning: str


class Audit(NamedTuple):
    """The checks of one task."""

    checks: list[Check]

    @property
    def flags(self) -> list[str]:
        """The names of the checks that found a fault."""
        return [check.name for check in self.checks if check.flagged]

    @property
    def passed(self) -> bool:
        """Whether none did."""
        return not self.flags

    def __repr__(self) -> str:
        return "\n".join(
            f"{'FLAG' if c.flagged else 'ok':<4}  {c.name:<16}{c.value:<10.3g}{c.meaning}"
            for c in self.checks
        )


def above(name: str, value: float, limit: float, meaning: str) -> Check:
    """A check that is flagged above its limit."""
    return Check(name, float(value), limit, bool(value > limit), f"{meaning}; at most {limit:g}")


def below(name: str, value: float, limit: float, meaning: str) -> Check:
    """A check that is flagged below its limit."""
    return Check(name, float(value), limit, bool(value < limit), f"{meaning}; at least {limit:g}")


def shortcut(task: Task, name: str, relative_error: float, words: str) -> Check:
    """Flagged if it solves the task, unless the task says that it is meant to."""
    check = below(name, relative_error, SOLVED, f"relative error of {words}")
    if name in task.solved_by:
        return check._replace(flagged=False, meaning=f"{words} is meant to solve this task")
    return check
