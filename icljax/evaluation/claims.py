"""Verdicts, by rules that are fixed before any run."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from icljax.core import FieldError, InputError
from icljax.evaluation.intervals import Estimate, interval_of

Verdict = Literal["supported", "contradicted", "inconclusive"]
Scope = Literal["method", "these models"]

LEVEL = 0.05  # The greatest chance that any verdict in one family of claims is wrong.
MAX_MAIN_CLAIMS = 5
SEEDS_FOR_A_METHOD = 3
POWER = 0.8  # The chance of a verdict that a study should be planned for.
_MAX_SEEDS = 1000


class Claim(NamedTuple):
    """The statement that a paired `effect` is above `threshold`, which by default is zero.

    `no_worse` and `reaches` make the claims that have other thresholds.

    Attributes:
      main: Whether it is one of the claims that its experiment was made to decide.
    """

    id: str
    statement: str
    effect: Estimate
    threshold: float = 0.0
    main: bool = True

    @property
    def verdict(self) -> Verdict:
        """Supported if the whole interval is above the threshold, and contradicted if below."""
        if self.effect.low > self.threshold:
            return "supported"
        return "contradicted" if self.effect.high < self.threshold else "inconclusive"

    @property
    def p_value(self) -> float:
        """One less the confidence of the widest interval that would decide the claim."""
        return _p_value(self.effect, self.threshold)

    @property
    def borders(self) -> tuple[float, ...]:
        """The values that the effect must be told apart from."""
        return (self.threshold,)

    def record(self) -> dict[str, Any]:
        """An entry of `claims.json`, if this is the experiment's only claim."""
        return judge([self])[0].record()


def no_worse(id: str, statement: str, lead: Estimate, margin: float, *, main: bool = True) -> Claim:
    """Non-inferiority: a learner with this `lead` over a rival trails it by less than `margin`.

    Unlike a `Match`, it is not contradicted by a learner that is much better than its rival.

    >>> lead = Estimate(0.1, -0.01, 0.21, "seeds", 5)
    >>> no_worse("as_good", "A is no worse than B.", lead, margin=0.02).verdict
    'supported'
    """
    return Claim(id, statement, lead, -_positive("margin", margin), main)


def reaches(id: str, statement: str, effect: Estimate, size: float, *, main: bool = True) -> Claim:
    """The claim that an effect is at least `size`, such as the gain that a paper reports.

    An effect near zero contradicts it, where a claim of any gain at all would stay undecided.

    >>> gain = Estimate(0.003, -0.01, 0.016, "seeds", 5)
    >>> reaches("gain", "A beats B by 0.05.", gain, size=0.05).verdict
    'contradicted'
    """
    return Claim(id, statement, effect, _positive("size", size), main)


def _positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise FieldError(name, f"must be a finite number above 0, not {value!r}.")
    return float(value)


class Match(NamedTuple):
    """The statement that a paired `effect` is within ± `margin` of zero or, if `apart`, is not."""

    id: str
    statement: str
    effect: Estimate
    margin: float
    apart: bool = False
    main: bool = True

    @property
    def verdict(self) -> Verdict:
        """Decided only if the whole interval is inside the margin, or outside it on one side."""
        low, high = self.effect.low, self.effect.high
        inside, outside = -self.margin < low <= high < self.margin, max(low, -high) > self.margin
        if not (inside or outside):
            return "inconclusive"
        return "supported" if outside == self.apart else "contradicted"

    @property
    def p_value(self) -> float:
        """One less the confidence of the widest interval that would decide the claim."""
        return max(_p_value(self.effect, border) for border in self.borders)

    @property
    def borders(self) -> tuple[float, ...]:
        """The values that the effect must be told apart from."""
        return -self.margin, self.margin

    def record(self) -> dict[str, Any]:
        """An entry of `claims.json`, if this is the experiment's only claim."""
        return judge([self])[0].record()


def positive(id: str, statement: str, effect: np.ndarray, unit: str = "prompts") -> Claim:
    """The claim that the mean of `[seeds, units]` or `[seeds]` paired effects is above zero."""
    return Claim(id, statement, _estimate(id, effect, unit))


def within(
    id: str, statement: str, effect: np.ndarray, margin: float, unit: str = "prompts"
) -> Match:
    """The claim that the mean of such effects is within ± `margin` of zero."""
    return Match(id, statement, _estimate(id, effect, unit), margin)


def _estimate(id: str, effect: np.ndarray, unit: str) -> Estimate:
    if np.ndim(effect) not in (1, 2):
        raise InputError(
            f"claim {id!r} has an effect of shape {list(np.shape(effect))}. Give it as [seeds, "
            f"{unit}], such as from scores.mean or scores.last, or as [seeds]."
        )
    return interval_of(effect, unit)


def _p_value(effect: Estimate, border: float) -> float:
    """The two-sided t test against `border`, with the standard error that the interval implies."""
    from scipy.special import stdtr, stdtrit

    mean, low, high, _, count = effect
    reach = mean - low if border < mean else high - mean
    if not math.isfinite(reach) or mean == border:
        return 1.0
    if reach <= 0:
        return 0.0
    freedom = max(count - 1, 1)
    t = stdtrit(freedom, 1 - LEVEL / 2) * abs(mean - border) / reach
    return float(2 * stdtr(freedom, -t))


def seeds_needed(claim: Claim | Match, family: int = 1) -> int | None:
    """How many seeds give an 80% chance of a verdict, if the effect and its spread are as measured.

    It assumes the strictest correction among `family` claims. It is None for an interval that is
    not over seeds alone, and if 1,000 seeds would not do.

    >>> seeds_needed(positive("lead", "A beats B.", np.array([-0.5, 0.5, 1.5])))
    34
    """
    from scipy.special import nctdtr, stdtrit

    mean, low, _, over, count = claim.effect
    if over != "seeds" or not math.isfinite(low):
        return None
    deviation = (mean - low) * math.sqrt(count) / stdtrit(count - 1, 1 - LEVEL / 2)
    seeds = np.arange(SEEDS_FOR_A_METHOD, _MAX_SEEDS + 1)
    critical, missed = stdtrit(seeds - 1, 1 - LEVEL / family / 2), np.zeros(len(seeds))
    for border in claim.borders:
        t = abs(mean - border) / max(deviation, 1e-300) * np.sqrt(seeds)
        near = t < 3 * critical  # Further off, a miss is all but impossible, and SciPy gives NaN.
        missed[near] += nctdtr(seeds[near] - 1, t[near], critical[near])
    return next((int(n) for n in seeds[missed <= 1 - POWER]), None)


class Judged(NamedTuple):
    """A claim among the others of its experiment.

    Attributes:
      scope: Whether the verdict is about the method, or only about the models that were trained.
      corrected_p: The claim's p-value after Holm's correction for the number of claims.
      main: Whether it was corrected among the main claims only. If not, it is exploratory.
      family: The number of claims that it was corrected for.
    """

    id: str
    statement: str
    claim: Claim | Match
    scope: Scope
    corrected_p: float
    main: bool = True
    family: int = 1

    @property
    def effect(self) -> Estimate:
        """The effect, with its own 95% interval."""
        return self.claim.effect

    @property
    def verdict(self) -> Verdict:
        """The claim's own verdict, if that survives the correction."""
        return self.claim.verdict if self.corrected_p <= LEVEL else "inconclusive"

    def record(self) -> dict[str, Any]:
        """An entry of `claims.json`. Numbers that are not finite become null."""
        mean, low, high = (v if math.isfinite(v) else None for v in self.effect[:3])
        claim = self.claim
        bound = (
            {"margin": claim.margin} if isinstance(claim, Match) else {"threshold": claim.threshold}
        )
        return {
            "id": self.id,
            "statement": self.statement,
            "main": self.main,
            "verdict": self.verdict,
            "scope": self.scope,
            "effect": mean,
            "interval": [low, high],
            "interval_over": self.effect.over,
            "count": self.effect.count,
            "p_value": self.claim.p_value,
            "corrected_p": self.corrected_p,
            "seeds_needed": seeds_needed(claim, self.family),
        } | bound


AnyClaim = Claim | Match | Judged
Kind = TypeVar("Kind", bound=Claim | Match)


def judge(claims: Sequence[AnyClaim], *, trained: bool = True) -> list[Judged]:
    """The verdicts of one experiment.

    Main claims are corrected among themselves, so that the chance of any wrong verdict on them is
    at most 5%, however much else is explored. An exploratory claim is corrected for all the claims.

    >>> lead = positive("lead", "A beats B.", np.array([0.8, 1.0, 1.4]))
    >>> [(judged.verdict, judged.scope) for judged in judge([lead])]
    [('supported', 'method')]
    >>> judge([lead] * 10)[0].verdict
    'inconclusive'
    >>> judge([lead] + [lead._replace(main=False)] * 9)[0].verdict
    'supported'

    Args:
      claims: All that the experiment tests. Those that were judged before keep their scope.
      trained: Whether anything was trained. If not, no verdict depends on a training seed.
    """

    def scoped(claim: AnyClaim) -> Judged:
        if isinstance(claim, Judged):
            return claim
        *_, over, count = claim.effect
        general = not trained or (over.startswith("seeds") and count >= SEEDS_FOR_A_METHOD)
        scope: Scope = "method" if general else "these models"
        return Judged(claim.id, claim.statement, claim, scope, 1, bool(claim.main))

    def corrected(family: list[Judged]) -> list[Judged]:
        p_values = holm([judged.claim.p_value for judged in family])
        pairs = zip(family, p_values, strict=True)
        return [judged._replace(corrected_p=p, family=len(family)) for judged, p in pairs]

    every = list(map(scoped, claims))
    main = iter(corrected([judged for judged in every if judged.main]))
    return [next(main) if judged.main else judged for judged in corrected(every)]


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) step-down correction: the kth smallest of m is multiplied by m − k + 1."""
    order = np.argsort(p_values)
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1) if len(order) else order
    return np.minimum(np.maximum.accumulate(scaled), 1.0)[np.argsort(order)].tolist()


def undecided(claim: Kind, reason: str) -> Kind:
    """The claim with no verdict, since its effect cannot test it. `reason` ends a sentence."""
    return claim._replace(  # type: ignore[return-value]
        statement=f"{claim.statement} Not judged, since {reason}.",
        effect=claim.effect._replace(low=-math.inf, high=math.inf),
    )
