"""The claims that a `Comparison` can make about two of its learners."""

import abc
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from icljax.core import FieldError, Node, Range, Task, register
from icljax.core.errors import unknown
from icljax.core.limits import NonNegative, Positive
from icljax.evaluation import Claim, Estimate, Scores, estimate, no_worse

UNSHIFTED = "no shift"


class Contrast(Node, abc.ABC):
    """A claim about one learner's lead over another. Each is an entry or a reference learner.

    Attributes:
      condition: The name of a scenario. By default, the training task.
      n: The number of examples in context. By default, the mean over all.
      main: If false, the claim is exploratory, and does not count against the main ones.
    """

    family: ClassVar[str] = "claim"
    _default_kind: ClassVar[str | None] = "beats"
    _roles: ClassVar[tuple[str, str]]
    _verb: ClassVar[str]

    condition: str = UNSHIFTED
    n: Annotated[int, Range(0)] | None = None
    main: bool = True

    @property
    def sides(self) -> dict[str, str]:
        """The learner whose lead is measured and then its rival, by the fields that name them."""
        return {role: getattr(self, role) for role in self._roles}

    @property
    def id(self) -> str:
        """Its name in `claims.json` and in `main_claims`."""
        first, second = self.sides.values()
        parts = [first, self._verb, second, self.condition, self.n, vars(self)["margin"] or None]
        return "_".join(str(part) for part in parts if part not in (None, UNSHIFTED))

    @abc.abstractmethod
    def claim(self, lead: Estimate) -> Claim:
        """What it says of that lead."""

    def require_scored(self, tasks: Mapping[str, Task], entries: Sequence[str]) -> None:
        """Raises `FieldError` unless the conditions and the entries have all that it names."""
        if not (task := tasks.get(self.condition)):
            raise FieldError("condition", unknown("condition", self.condition, tasks))
        known = {*entries, *task.references}
        for role, name in self.sides.items():
            if name not in known:
                raise FieldError(role, unknown("learner", name, known))
        if self.n is not None and task.most_scored:
            raise FieldError("n", "the task has one score a prompt. Leave n out.")
        if (self.n or 0) >= task.points:
            raise FieldError("n", f"must be below the task's {task.points} points.")

    def measured(self, scores: Scores, lower_is_better: bool) -> Claim:
        """The claim with its paired effect."""
        first, second = (scores.of(name, self.condition) for name in self.sides.values())
        gap = second - first if lower_is_better else first - second
        lead = gap.mean(axis=-1) if self.n is None else gap[..., self.n]
        return self.claim(estimate(lead, scores.select(condition=self.condition).unit))

    @property
    def _circumstances(self) -> str:
        when = "averaged over context lengths" if self.n is None else f"with {self.n} examples"
        return f"under {self.condition}, {when}"


@register("beats")
class Beats(Contrast):
    """The claim that one learner scores better than another.

    Attributes:
      margin: The size that its lead must reach.
    """

    _roles, _verb = ("winner", "loser"), "beats"

    winner: str
    loser: str
    margin: NonNegative = 0.0

    def claim(self, lead: Estimate) -> Claim:
        by = f" by over {self.margin:g}" if self.margin else ""
        statement = f"{self.winner} beats {self.loser}{by} {self._circumstances}."
        return Claim(self.id, statement, lead, threshold=self.margin, main=self.main)


@register("no_worse")
class NoWorse(Contrast):
    """The claim that a learner is no worse than a rival, by a margin: non-inferiority.

    Attributes:
      margin: How far behind the rival it may be.
    """

    _roles, _verb = ("learner", "rival"), "no_worse_than"

    learner: str
    rival: str
    margin: Positive

    def claim(self, lead: Estimate) -> Claim:
        statement = (
            f"{self.learner} is no worse than {self.rival}, by a margin of {self.margin:g}, "
            f"{self._circumstances}."
        )
        return no_worse(self.id, statement, lead, self.margin, main=self.main)
