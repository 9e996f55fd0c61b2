"""The claims, tables and figure of the M²-ICL experiment."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from icljax.evaluation import Claim, Judged, Match, estimate
from icljax.experiments.experiment import interval_note
from icljax.experiments.meta_learners.adapting import Tuning, tuning_tables
from icljax.experiments.rows import lines as drawn
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import Row, curve_rows, interval_columns
from icljax.reporting.names import readable
from icljax.reporting.text import cell

# By learner and number of adaptation tasks.
Scores = dict[tuple[str, int], Float[np.ndarray, "seeds domains N"]]

_ADAPTED = ("icl_adapted", "m2icl_adapted")
_GIVEN_TASKS = (*_ADAPTED, "empirical_bayes")
_LINES = [
    Line("icl", "ICL", 0, "--"),
    Line("icl_adapted", "ICL, adapted", 0),
    Line("m2icl", "M²-ICL", 1, "--"),
    Line("m2icl_adapted", "M²-ICL, adapted", 1),
    Line("empirical_bayes", "Empirical Bayes", 2),
    Line("bayes", "Bayes, domain unknown", style="-."),
    Line("bayes_domain", "Bayes, domain known"),
    Line("least_squares", "Least squares", style=":"),
]


def main_claims(tasks: Sequence[int]) -> tuple[str, ...]:
    """M²-ICL's lead over adapted ICL with the fewest tasks, and that it shrinks with the most."""
    lead = [f"m2icl_beats_icl_adapted_{count}" for count in tasks[:1]]
    return (*lead, *["advantage_shrinks"] * (len(tasks) > 1))


def claim_ids(tasks: Sequence[int], empirical_bayes: bool) -> list[str]:
    """The ids of the claims that a run will make, so that a config can be checked before it."""
    learners = ["icl", *_ADAPTED, *["empirical_bayes"] * empirical_bayes]
    blank = {(name, count): np.zeros((1, 1, 1)) for name in learners for count in tasks}
    return [claim.id for claim in claims(blank)]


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


def claims(scores: Scores, margin: float = 0.01) -> Iterator[Claim | Match]:
    """The paper's claims and two of ours, on each domain's error averaged over context lengths."""

    def lead(rival: str, tasks: int) -> Float[np.ndarray, "seeds domains"]:
        return (scores[rival, tasks] - scores["m2icl_adapted", tasks]).mean(axis=-1, dtype=float)

    def claim(id: str, statement: str, effect: Float[np.ndarray, "seeds domains"]) -> Claim:
        return Claim(id, statement, estimate(effect, "domains"), main=id in main_claims(budgets))

    budgets = sorted({tasks for _, tasks in scores})
    few, many = budgets[0], budgets[-1]
    for rival, words in (("icl", "unadapted ICL"), ("icl_adapted", "adapted ICL")):
        for tasks in budgets:
            statement = f"With {tasks:,} adaptation tasks, M²-ICL beats {words}."
            yield claim(f"m2icl_beats_{rival}_{tasks}", statement, lead(rival, tasks))
    if few < many:
        span = f"from {few:,} tasks to {many:,}."
        statement = f"M²-ICL's advantage over adapted ICL shrinks {span}"
        less = lead("icl_adapted", few) - lead("icl_adapted", many)
        yield claim("advantage_shrinks", statement, less)
        more = sum(scores[name, few] - scores[name, many] for name in _ADAPTED) / 2
        statement = f"The two learners' mean gain from adapting grows {span}"
        yield claim("gain_grows", statement, np.mean(more, axis=-1, dtype=float))
        statement = f"With {many:,} tasks, M²-ICL's advantage over adapted ICL is marginal."
        effect = estimate(lead("icl_adapted", many), "domains")
        yield Match("advantage_is_marginal", statement, effect, margin, main=False)
    statement = (
        f"With the longest context, M²-ICL adapted on {few:,} tasks beats unadapted ICL. This "
        "claim is ours."
    )
    longest = (scores["icl", few] - scores["m2icl_adapted", few])[..., -1]
    yield claim("m2icl_beats_icl_at_longest", statement, longest)
    if ("empirical_bayes", few) in scores:
        statement = f"Given {few:,} tasks, M²-ICL beats empirical Bayes. This claim is ours."
        yield claim("m2icl_beats_empirical_bayes", statement, lead("empirical_bayes", few))


def _overview(summary: Sequence[Row], budgets: Sequence[int]) -> list[Row]:
    """The summary's means, with a column for each number of tasks.

    It leaves out least squares, whose mean is erratic with noisy labels, and unadapted M²-ICL,
    which is not meant to be used.
    """
    means = {(row["learner"], row["tasks"]): row["mean"] for row in summary}
    return [
        {"learner": name}
        | {f"{tasks} tasks": means.get((name, tasks), means.get((name, 0))) for tasks in budgets}
        for name in dict.fromkeys(
            name for name, _ in means if name not in ("m2icl", "least_squares")
        )
    ]


def report(
    scores: Scores,
    tuning: list[Tuning],
    metric: str,
    method: list[str],
    margin: float = 0.01,
    sizes: Sequence[int] | None = None,
) -> Findings:
    """Everything that the experiment shows, from its scores."""
    budgets = sorted({tasks for _, tasks in scores})
    seeds, domains, _ = scores["icl", budgets[0]].shape
    note = interval_note(seeds, domains, "domains")
    lines = [line for line in _LINES if (line.learner, budgets[0]) in scores]
    named = {line.learner for line in lines}
    lines += drawn([], dict.fromkeys(name for name, _ in scores if name not in named))
    results = [
        row | {"tasks": tasks}
        for tasks in budgets
        for name, *_ in lines
        for row in curve_rows(
            name, f"{tasks} tasks", metric, scores[name, tasks], "domains", sizes=sizes
        )
    ]
    summary = [
        {"learner": name, "tasks": tasks if name in _GIVEN_TASKS else 0, "metric": metric}
        | interval_columns(estimate(scores[name, tasks].mean(axis=-1, dtype=float), "domains"))
        | {"last": float(scores[name, tasks][..., -1].mean())}
        for name, *_ in lines
        for tasks in (budgets if name in _GIVEN_TASKS else budgets[:1])
    ]
    tables = {
        "results": Table(results),
        "summary": Table(
            summary, f"Error averaged over context lengths, and then at the longest. {note}"
        ),
        "overview": Table(
            _overview(summary, budgets),
            f"{readable(metric)} on unseen domains, averaged over context lengths.",
        ),
        **(tuning_tables(tuning) if tuning else {}),
    }
    caption = f"Error on unseen domains, by the number of tasks to adapt on. Bands are {note}"
    plot = Plot("m2icl", caption, lines, metric)
    title = "M²-ICL: does training for adaptation pay?"
    headline = {
        (name, f"{tasks} tasks"): values.mean(axis=-1, dtype=float)
        for (name, tasks), values in scores.items()
        if name.endswith("adapted")
    }
    return Findings(title, method, list(claims(scores, margin)), tables, [plot], headline)
