"""Every figure, theorem and stated finding of both papers, with the claims that test it."""

import csv
import importlib.resources
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from icljax.launching.sweeps import AT
from icljax.reporting import Table
from icljax.reporting.verdicts import VERDICTS, Record, scope


class Finding(NamedTuple):
    """One row of `ledger.csv`.

    Attributes:
      claims: Patterns for the ids of the claims of `config` that test it, with spaces between.
      reason: Why it has no verdict, whenever it has none.
    """

    paper: str
    where: str
    finding: str
    config: str
    claims: str
    reason: str

    def is_tested_by(self, id: str) -> bool:
        """Whether a claim of `config` is one of its tests, at any setting of a sweep."""
        return any(fnmatchcase(id.partition(AT)[0], pattern) for pattern in self.claims.split())


def findings() -> list[Finding]:
    """In the papers' order. "A" is Wu et al. 2025, and "B" is "Probing In-Context Learning"."""
    lines = (importlib.resources.files(__package__) / "ledger.csv").read_text("utf-8").splitlines()
    return [Finding(**row) for row in csv.DictReader(lines)]


def _outcome(finding: Finding, claims: Sequence[Record] | None) -> tuple[str, str]:
    """Its verdict and scope, or why it has none."""
    tests = [claim for claim in claims or () if finding.is_tested_by(claim["id"])]
    if finding.reason and not any(None not in claim["interval"] for claim in tests):
        return f"None. {finding.reason}", ""
    if not tests:
        return "not run" if claims is None else "not tested at this preset", ""
    return joint_verdict(tests)


def joint_verdict(tests: Sequence[Record]) -> tuple[str, str]:
    """The verdict and scope of some tests. Any that disagree are counted, and none is outvoted."""
    counts = Counter(claim["verdict"] for claim in tests)
    order = [v for v in VERDICTS if v in counts]
    verdict = order[0] if len(order) == 1 else ", ".join(f"{counts[v]} {v}" for v in order)
    general = all(scope(claim) == "method" for claim in tests)
    return verdict, "method" if general else "these models"


def ledger(claims: Mapping[str, Sequence[Record]]) -> Table:
    """The ledger, from the claims of each config that was run."""
    rows = []
    for finding in findings():
        verdict, about = _outcome(finding, claims.get(finding.config))
        test = finding.config and f"{finding.config}: {', '.join(finding.claims.split())}"
        rows.append(
            {"paper": finding.paper, "where": finding.where, "finding": finding.finding}
            | {"verdict": verdict, "scope": about, "test": test}
        )
    caption = (
        'Every figure, theorem and stated finding of A, Wu et al. 2025, and of B, "Probing '
        'In-Context Learning". A finding may have several tests, such as one for each model size. '
        "A single verdict means that they all agree."
    )
    return Table(rows, caption)
