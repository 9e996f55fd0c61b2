"""The claims, tables and figure of the M²-ICL experiment."""

import numpy as np
from jaxtyping import Float

from icljax.evaluation import Claim, estimate
from icljax.experiments.experiment import interval_note
from icljax.experiments.meta_learners.adapting import Tuning, tuning_tables
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import curve_rows, interval_columns

# By learner and number of adaptation tasks.
Scores = dict[tuple[str, int], Float[np.ndarray, "seeds domains N"]]

_LINES = [
    Line("icl", "ICL", 0, "--"),
    Line("icl_adapted", "ICL, adapted", 0),
    Line("m2icl", "M²-ICL", 1, "--"),
    Line("m2icl_adapted", "M²-ICL, adapted", 1),
    Line("bayes", "Bayes, domain unknown", style="-."),
    Line("bayes_domain", "Bayes, domain known"),
    Line("least_squares", "Least squares", style=":"),
]


def claims(scores: Scores) -> list[Claim]:
    """The paper's claims, on each domain's error averaged over context lengths."""

    def advantage(rival: str, tasks: int) -> Float[np.ndarray, "seeds domains"]:
        return (scores[rival, tasks] - scores["m2icl_adapted", tasks]).mean(axis=-1, dtype=float)

    budgets = sorted({tasks for _, tasks in scores})
    found = [
        Claim(
            f"m2icl_beats_{rival}_{tasks}",
            f"Adapted on {tasks:,} tasks, M²-ICL beats {words}.",
            estimate(advantage(rival, tasks), "domains"),
        )
        for rival, words in (("icl", "unadapted ICL"), ("icl_adapted", "ICL adapted on the same"))
        for tasks in budgets
    ]
    if len(budgets) > 1:
        few, many = budgets[0], budgets[-1]
        found.append(
            Claim(
                "advantage_shrinks",
                f"M²-ICL's advantage over adapted ICL shrinks from {few:,} tasks to {many:,}.",
                estimate(advantage("icl_adapted", few) - advantage("icl_adapted", many), "domains"),
            )
        )
    return found


def report(scores: Scores, tuning: list[Tuning], metric: str, method: list[str]) -> Findings:
    """Everything that the experiment shows, from its scores."""
    budgets = sorted({tasks for _, tasks in scores})
    seeds, domains, _ = scores["icl", budgets[0]].shape
    note = interval_note(seeds, domains, "domains")
    lines = [line for line in _LINES if (line.learner, budgets[0]) in scores]
    results = [
        row | {"tasks": tasks}
        for tasks in budgets
        for name, *_ in lines
        for row in curve_rows(name, f"{tasks} tasks", metric, scores[name, tasks], "domains")
    ]
    summary = [
        {"learner": name, "tasks": tasks if name.endswith("adapted") else 0, "metric": metric}
        | interval_columns(estimate(scores[name, tasks].mean(axis=-1, dtype=float), "domains"))
        for name, *_ in lines
        for tasks in (budgets if name.endswith("adapted") else budgets[:1])
    ]
    tables = {
        "results": Table(results),
        "summary": Table(summary, f"Error averaged over context lengths, with {note}"),
        **tuning_tables(tuning),
    }
    caption = f"Error on unseen domains, by the number of tasks to adapt on. Bands are {note}"
    plot = Plot("m2icl", caption, lines, metric)
    title = "M²-ICL: does training for adaptation pay?"
    headline = {
        (name, f"{tasks} tasks"): values.mean(axis=-1, dtype=float)
        for (name, tasks), values in scores.items()
        if name.endswith("adapted")
    }
    return Findings(title, method, claims(scores), tables, [plot], headline)
