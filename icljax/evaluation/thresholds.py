"""A comparison of models that have not learned says nothing, so each must pass a threshold."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from icljax.core import Task
from icljax.evaluation.claims import Kind, undecided
from icljax.evaluation.errors import TRIVIAL
from icljax.evaluation.scores import ByUnit, Scores, Table
from icljax.tasks import Linear
from icljax.tasks.wrappers import nested

SOLVED = 0.1  # A task counts as solved below this relative error.


def _typical(errors: ByUnit) -> float:
    """The median seed's error, so that one stuck seed does not hide that the others learned."""
    return float(np.median(errors.mean(axis=-1)))


class Thresholds(NamedTuple):
    """Which models have learned which regression tasks.

    Attributes:
      errors: Relative errors, with those of the `TRIVIAL` predictors.
      tasks: By condition.
    """

    errors: Scores
    tasks: Mapping[str, Task]

    def _error_and_threshold(self, name: str, case: str) -> tuple[float, float]:
        errors, task = self.errors, self.tasks[case]
        if isinstance(nested(task)[-1], Linear) and not task.noise and task.points > 2 * task.dim:
            return _typical(errors.of(name, case)[..., 2 * task.dim]), SOLVED
        trivial = min(_typical(errors.late(rule, case)) for rule in TRIVIAL)
        return _typical(errors.late(name, case)), trivial

    def passed(self, name: str, case: str) -> bool:
        """Whether a model has learned the task of a condition."""
        error, threshold = self._error_and_threshold(name, case)
        return error < threshold

    def gate(self, claim: Kind, names: Sequence[str], cases: Sequence[str]) -> Kind:
        """The claim, left undecided if one of the models behind it has not learned."""
        failed = [f"{n} on {case}" for n in names for case in cases if not self.passed(n, case)]
        return undecided(claim, f"{failed[0]} has not learned") if failed else claim

    def table(self, names: Sequence[str]) -> Table:
        """Each model's error beside its threshold."""
        rows = [
            {"learner": name, "condition": case}
            | dict(zip(("error", "threshold"), self._error_and_threshold(name, case), strict=True))
            | {"learned": "yes" if self.passed(name, case) else "no"}
            for case in self.tasks
            for name in names
        ]
        caption = (
            f"On noiseless linear regression, the relative error at n = 2d must be below {SOLVED}. "
            "Elsewhere, the late error must be below that of the zero, mean and copy-last "
            "predictors. Errors are those of the median seed. A comparison with a model that "
            "misses its threshold is inconclusive."
        )
        return Table(rows, caption)
