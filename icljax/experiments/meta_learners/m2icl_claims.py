"""The claims of the M²-ICL experiment, and its answer in words."""

from collections.abc import Sequence

from icljax.evaluation import ByUnit, Judged, Scores, positive, within
from icljax.experiments.study import Claims
from icljax.reporting.text import cell
from icljax.tuning.adapting import given

ADAPTED = ("icl_adapted", "m2icl_adapted")


def main_claims(tasks: Sequence[int]) -> tuple[str, ...]:
    """M²-ICL's lead over adapted ICL with the fewest tasks, and that it shrinks with the most."""
    lead = [f"m2icl_beats_icl_adapted_{count}" for count in tasks[:1]]
    return (*lead, *["advantage_shrinks"] * (len(tasks) > 1))


def answer(claims: Sequence[Judged], tasks: Sequence[int]) -> str:
    """Whether training for adaptation pays, if the usual main claims were judged over seeds."""
    main = {claim.id: claim for claim in claims if claim.main}
    if {*main} != {*main_claims(tasks)} or any(claim.scope != "method" for claim in main.values()):
        return ""
    lead, *shrinking = (main[id] for id in main_claims(tasks))
    size, few = cell(abs(lead.effect.mean)), f"{tasks[0]:,} adaptation tasks"
    first = {
        "supported": f"Yes, with {few}: M²-ICL's error is then {size} below adapted ICL's.",
        "contradicted": f"No, not with {few}: M²-ICL's error is then {size} above adapted ICL's.",
        "inconclusive": f"This run does not decide whether M²-ICL beats adapted ICL with {few}.",
    }[lead.verdict]
    for change in shrinking:
        size, many = cell(abs(change.effect.mean)), f"{tasks[-1]:,} tasks"
        return (
            f"{first} "
            + {
                "supported": f"With {many}, M²-ICL's lead is smaller by {size}.",
                "contradicted": f"With {many}, M²-ICL's lead is larger by {size}.",
                "inconclusive": f"Whether its lead shrinks by {many} is not decided.",
            }[change.verdict]
        )
    return first


def claims(scores: Scores, tasks: Sequence[int], margin: float) -> Claims:
    """The paper's claims and two of ours, on each domain's error averaged over context lengths."""
    few, many = tasks[0], tasks[-1]

    def lead(rival: str, count: int) -> ByUnit:
        theirs = scores.mean(rival, given(0 if rival == "icl" else count))
        return theirs - scores.mean("m2icl_adapted", given(count))

    for rival, words in (("icl", "unadapted ICL"), ("icl_adapted", "adapted ICL")):
        for count in tasks:
            statement = f"With {count:,} adaptation tasks, M²-ICL beats {words}."
            yield positive(
                f"m2icl_beats_{rival}_{count}", statement, lead(rival, count), scores.unit
            )
    if few < many:
        span = f"from {few:,} tasks to {many:,}."
        statement = f"M²-ICL's advantage over adapted ICL shrinks {span}"
        less = lead("icl_adapted", few) - lead("icl_adapted", many)
        yield positive("advantage_shrinks", statement, less, scores.unit)
        gains = [scores.mean(name, given(few)) - scores.mean(name, given(many)) for name in ADAPTED]
        statement = f"The two learners' mean gain from adapting grows {span}"
        yield positive("gain_grows", statement, (gains[0] + gains[1]) / 2, scores.unit)
        statement = f"With {many:,} tasks, M²-ICL's advantage over adapted ICL is marginal."
        yield within(
            "advantage_is_marginal", statement, lead("icl_adapted", many), margin, scores.unit
        )
    statement = (
        f"With the longest context, M²-ICL adapted on {few:,} tasks beats unadapted ICL. This "
        "claim is ours."
    )
    longest = scores.last("icl", given(0)) - scores.last("m2icl_adapted", given(few))
    yield positive("m2icl_beats_icl_at_longest", statement, longest, scores.unit)
    if (rival := "empirical_bayes") in scores.predictors:
        statement = f"Given {few:,} tasks, M²-ICL beats empirical Bayes. This claim is ours."
        yield positive(f"m2icl_beats_{rival}", statement, lead(rival, few), scores.unit)
