"""Verdicts, by a rule that is fixed before any run."""

from typing import Any, Literal, NamedTuple

from icljax.evaluation.intervals import Estimate


class Claim(NamedTuple):
    """The statement that a paired `effect` is positive."""

    id: str
    statement: str
    effect: Estimate

    @property
    def verdict(self) -> Literal["supported", "contradicted", "inconclusive"]:
        """Supported if the whole interval is above zero, and contradicted if it is all below."""
        if self.effect.low > 0:
            return "supported"
        return "contradicted" if self.effect.high < 0 else "inconclusive"

    def record(self) -> dict[str, Any]:
        """An entry of `claims.json`. Numbers that are not finite become null."""
        mean, low, high = (v if abs(v) < float("inf") else None for v in self.effect[:3])
        return {
            "id": self.id,
            "statement": self.statement,
            "verdict": self.verdict,
            "effect": mean,
            "interval": [low, high],
            "interval_over": self.effect.over,
            "count": self.effect.count,
        }
