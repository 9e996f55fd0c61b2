"""Verdicts, by a rule that is fixed before any run."""

from typing import Any, Literal, NamedTuple

from icljax.evaluation.intervals import Estimate

Verdict = Literal["supported", "contradicted", "inconclusive"]


class Claim(NamedTuple):
    """The statement that a paired `effect` is positive."""

    id: str
    statement: str
    effect: Estimate

    @property
    def verdict(self) -> Verdict:
        """Supported if the whole interval is above zero, and contradicted if it is all below."""
        if self.effect.low > 0:
            return "supported"
        return "contradicted" if self.effect.high < 0 else "inconclusive"

    def record(self) -> dict[str, Any]:
        """An entry of `claims.json`. Numbers that are not finite become null."""
        return _record(self)


class Match(NamedTuple):
    """The statement that a paired `effect` is within ± `margin` of zero or, if `apart`, is not."""

    id: str
    statement: str
    effect: Estimate
    margin: float
    apart: bool = False

    @property
    def verdict(self) -> Verdict:
        """Decided only if the whole interval is inside the margin, or outside it on one side."""
        low, high = self.effect.low, self.effect.high
        inside, outside = -self.margin < low <= high < self.margin, max(low, -high) > self.margin
        if not (inside or outside):
            return "inconclusive"
        return "supported" if outside == self.apart else "contradicted"

    def record(self) -> dict[str, Any]:
        """An entry of `claims.json`, with the margin."""
        return _record(self) | {"margin": self.margin}


def _record(claim: Claim | Match) -> dict[str, Any]:
    mean, low, high = (v if abs(v) < float("inf") else None for v in claim.effect[:3])
    return {
        "id": claim.id,
        "statement": claim.statement,
        "verdict": claim.verdict,
        "effect": mean,
        "interval": [low, high],
        "interval_over": claim.effect.over,
        "count": claim.effect.count,
    }
