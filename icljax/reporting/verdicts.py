"""The entries of `claims.json` in words, for the terminal and the page."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from icljax.evaluation.claims import SEEDS_FOR_A_METHOD
from icljax.reporting.text import cell

Record = Mapping[str, Any]  # An entry of `claims.json`.

FEW_SEEDS = (
    "A verdict whose scope is 'these models' says nothing of the method, which needs an interval "
    f"over at least {SEEDS_FOR_A_METHOD} seeds."
)
VERDICTS = ("supported", "contradicted", "inconclusive")
_MAX_QUOTED = 3  # An answer counts its claims if it has more than this.
_LINE_WIDTH = 80


def main_claims(claims: Iterable[Record]) -> list[Record]:
    """The main claims. A stored entry that has no `main` is exploratory."""
    return [claim for claim in claims if claim.get("main")]


def exploratory_claims(claims: Iterable[Record]) -> list[Record]:
    """The claims that are not main."""
    return [claim for claim in claims if not claim.get("main")]


def scope(claim: Record) -> str:
    """What an entry's verdict is about. A stored entry with no `scope` goes by its interval."""
    seeds = claim["count"] if claim["interval_over"] == "seeds" else 1
    return claim.get("scope", "method" if seeds >= SEEDS_FOR_A_METHOD else "these models")


def _against(claim: Record) -> str:
    """A clause on what the effect is compared with, unless that is zero."""
    if "margin" in claim:
        return f", against a margin of ±{claim['margin']:g}"
    return f", against a threshold of {claim['threshold']:g}" if claim.get("threshold") else ""


def effect(claim: Record) -> str:
    """The effect, its interval and its corrected p-value, for a table."""
    mean, low, high = map(cell, (claim["effect"], *claim["interval"]))
    over = f"{claim['count']:,} {claim['interval_over']}"
    p_value = f", corrected p = {claim['corrected_p']:.2g}" if "corrected_p" in claim else ""
    return f"{mean} [{low}, {high}] over {over}{_against(claim)}{p_value}"


def sentence(claim: Record) -> str:
    """The verdict, the claim and its evidence."""
    opening = f"{claim['verdict'].capitalize()}: {claim['statement']}"
    if None in claim["interval"]:
        return opening
    mean, low, high = map(cell, (claim["effect"], *claim["interval"]))
    seeds = claim["verdict"] == "inconclusive" and claim.get("seeds_needed")
    return (
        f"{opening} The effect is {mean}{_against(claim)}, with a 95% interval of {low} to {high} "
        f"over {claim['count']:,} {claim['interval_over']}."
    ) + (f" An effect of that size needs about {seeds:,} seeds." if seeds else "")


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def tally(claims: Sequence[Record], kind: str) -> str:
    """A sentence that counts the verdicts on some claims, which are "main" or "exploratory"."""
    if len(claims) == 1:
        return f"The one {kind} claim is {claims[0]['verdict']}."
    counts = Counter(claim["verdict"] for claim in claims)
    parts = [f"{n} {'is' if n == 1 else 'are'} {v}" for v in VERDICTS if (n := counts[v])]
    return f"Of {len(claims)} {kind} claims, {_listed(parts)}."


def answer(claims: Sequence[Record]) -> str:
    """What the main verdicts say, in a sentence or two."""
    if not (main := main_claims(claims)):
        return f"This study names no main claims. {tally(claims, 'exploratory')}" if claims else ""
    general = all(scope(claim) == "method" for claim in main)
    caveat = "" if general else " That holds for the trained models, and not yet for the method."
    if len(main) > _MAX_QUOTED:
        return tally(main, "main") + caveat
    verbs = dict(zip(VERDICTS, ("support", "contradict", "do not decide"), strict=True))
    quoted = {
        verb: [f"“{c['statement'].removesuffix('.')}”" for c in main if c["verdict"] == verdict]
        for verdict, verb in verbs.items()
    }
    parts = [f"{verb} {_listed(quotes)}" for verb, quotes in quoted.items() if quotes]
    return f"The results {', and '.join(parts)}.{caveat}"


def wrapped(paragraph: str, indent: str = "") -> str:
    """A paragraph in lines that fit a terminal, with `indent` before all but the first."""
    return textwrap.fill(
        paragraph,
        _LINE_WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def for_terminal(claims: Sequence[Record]) -> str:
    """The main verdicts and a count of the others, or all the verdicts if none is main."""
    main, others = main_claims(claims), exploratory_claims(claims)
    shown = main or others
    lines = [wrapped(sentence(claim), "  ") for claim in shown]
    if others:
        lines.append(wrapped(tally(others, "exploratory")))
    if any(scope(claim) != "method" for claim in shown):
        lines.append(wrapped(FEW_SEEDS))
    return "\n".join(lines)
