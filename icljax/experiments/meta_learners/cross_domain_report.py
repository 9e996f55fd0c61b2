"""The claims, tables and figure of the cross-domain experiment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.evaluation import Claim, Estimate, Match, Recipe, estimate
from icljax.evaluation.intervals import crossed_estimate
from icljax.experiments.experiment import interval_note
from icljax.experiments.meta_learners.adapting import Tuning, tuning_tables
from icljax.images.domains import plain_name
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import Row, interval_columns
from icljax.reporting.names import readable

Method = tuple[str, int]  # A learner, and how many tasks it adapts on.

# Wu et al. 2025, Table 1. Its averages are computed here, since one is misprinted.
_PUBLISHED_DOMAINS = ("traffic_signs", "mscoco", "mnist", "cifar10", "cifar100")
_PUBLISHED = {
    ("icl", 0): (45.4, 35.5, 88.1, 65.2, 55.9),
    ("icl", 8): (41.9, 35.1, 76.4, 64.9, 55.5),
    ("icl", 16): (43.3, 36.2, 78.5, 66.0, 56.3),
    ("icl", 32): (46.1, 36.5, 83.2, 66.8, 58.3),
    ("m2icl", 8): (45.9, 39.4, 86.6, 67.4, 57.2),
    ("m2icl", 16): (47.5, 40.6, 88.9, 68.0, 57.9),
    ("m2icl", 32): (52.6, 44.1, 91.0, 69.4, 59.2),
}
PUBLISHED_RECIPE = Recipe("adam", 1e-4, 5)
_LINES = [
    Line("icl", "ICL", 0, "--"),
    Line("icl_adapted", "ICL, adapted", 0),
    Line("m2icl_adapted", "M²-ICL, adapted", 1),
    Line("nearest_prototype", "Nearest prototype", style="-."),
    Line("logistic_regression", "Logistic regression", style=":"),
    Line("logistic_regression_adapted", "Logistic regression, given the tasks", 2),
]
_SPLITS = {"test": "images", "classes": "classes"}
_MEAN = "mean of all"


class Scores(NamedTuple):
    """Each method's accuracy in each trial of each domain."""

    domains: list[str]
    values: dict[Method, Float[np.ndarray, "seeds domains trials"]]
    tuning: Sequence[Tuning] = ()

    def mean(self, method: Method) -> Float[np.ndarray, "seeds trials"]:
        """Over the domains."""
        return self.values[method].mean(axis=1, dtype=float)

    def columns(self, method: Method) -> list[tuple[str, Float[np.ndarray, "seeds trials"]]]:
        """Each domain, then their mean."""
        own = zip(self.domains, self.values[method].swapaxes(0, 1), strict=True)
        return [*own, (_MEAN, self.mean(method))]


def claims(scores: Scores, margin: float = 0.02) -> Iterator[Claim | Match]:
    """Appendix H's claims and two of ours, with intervals over the domains and the seeds."""
    counts = sorted(tasks for name, tasks in scores.values if name == "m2icl")
    few, many, plain = counts[0], counts[-1], ("icl", 0)

    def lead(winner: Method, loser: Method) -> Estimate:
        gaps = scores.values[winner] - scores.values[loser]
        if len(scores.domains) == 1:
            return estimate(gaps[:, 0], "trials")
        return crossed_estimate(gaps.mean(axis=-1, dtype=float), "domains")

    for tasks in counts:
        opening, own = f"Adapting ICL on {tasks} tasks, as published,", ("icl_as_published", tasks)
        if tasks < many or few == many:
            id = "adapting_hurts" if tasks == few else f"adapting_hurts_{tasks}"
            yield Claim(id, f"{opening} hurts.", lead(plain, own))
        else:
            yield Claim("adapting_helps", f"{opening} helps.", lead(own, plain))
        opening, own = f"Adapted on {tasks} tasks, M²-ICL beats", ("m2icl", tasks)
        yield Claim(f"m2icl_beats_icl_{tasks}", f"{opening} unadapted ICL.", lead(own, plain))
        statement = f"{opening} ICL adapted on the same."
        yield Claim(f"m2icl_beats_icl_adapted_{tasks}", statement, lead(own, ("icl", tasks)))
    if few < many:
        statement = f"M²-ICL's gain over unadapted ICL grows from {few} tasks to {many}."
        yield Claim("gain_grows", statement, lead(("m2icl", many), ("m2icl", few)))
        for id, method in (("icl", ("icl_as_published", many)), ("m2icl", ("m2icl", few))):
            statement = f"{_title(method)}, is comparable with unadapted ICL."
            yield Match(f"{id}_is_comparable", statement, lead(method, plain), margin)
    for id, words, rival in (
        ("prototype", "nearest prototype", ("nearest_prototype", 0)),
        ("logistic", "logistic regression given the same images", ("logistic_regression", many)),
    ):
        statement = f"Adapted on {many} tasks, M²-ICL beats {words}. This claim is ours."
        yield Claim(f"m2icl_beats_{id}", statement, lead(("m2icl", many), rival))


def _title(method: Method) -> str:
    name, tasks = method
    return f"{readable(name)}, {tasks} tasks" if tasks else readable(name)


def _wide(scores: Scores, published: bool = False) -> list[Row]:
    """Table 1's layout, in percent."""

    def cell(method: Method, domain: str, values: np.ndarray) -> str:
        mean, _, high, *_ = estimate(100 * values, "trials")
        paper = zip(map(plain_name, _PUBLISHED_DOMAINS), _PUBLISHED.get(method, ()), strict=False)
        theirs = dict(paper).get(plain_name(domain)) if published else None
        return f"{mean:.1f} ± {high - mean:.1f}" + (f" ({theirs})" if theirs else "")

    return [
        {"learner and tasks": _title(method)}
        | {name: cell(method, name, v) for name, v in scores.columns(method)}
        for method in scores.values
    ]


def _long(split: str, scores: Scores, n: int) -> Iterator[Row]:
    """A method that does not adapt has the same row at each number of tasks."""
    counts = sorted({tasks for _, tasks in scores.values if tasks})
    for name, tasks in scores.values:
        learner = f"{name}_adapted" if tasks else name
        for domain, values in scores.columns((name, tasks)):
            row = {"learner": learner, "condition": domain, "n": n, "metric": "accuracy"}
            row |= interval_columns(estimate(values, "trials"))
            for count in [tasks] if tasks else counts:
                yield row | {"tasks": count, "disjoint": _SPLITS[split]}


def report(found: dict[str, Scores], n: int, method: list[str], margin: float) -> Findings:
    """Everything that the experiment shows. `found` has "test", and may have "classes"."""
    seeds, _, trials = found["test"].values["icl", 0].shape
    note = interval_note(seeds, trials, "trials")
    tables = {
        "results": Table([row for split, own in found.items() for row in _long(split, own, n)]),
        "summary": Table(
            _wide(found["test"], published=True),
            f"Accuracy in percent, on images that adaptation did not see, with {note} Figures in "
            "brackets are the paper's. They are not comparable, since the data differ.",
        ),
    }
    if "classes" in found:
        caption = "The same on classes that adaptation did not see, for domains that have enough."
        tables["classes"] = Table(_wide(found["classes"]), caption)
    tables["published"] = Table(
        [
            {"method": _title(row), **dict(zip(_PUBLISHED_DOMAINS, own, strict=True))}
            | {"mean": float(np.mean(own))}
            for row, own in _PUBLISHED.items()
        ],
        "Table 1 of Wu et al., on Meta-Dataset. It is not comparable with the tables above.",
    )
    plots = [
        Plot(
            f"disjoint_{word}",
            f"Accuracy on {word} that adaptation did not see. Bands are {note}",
            _LINES,
            "Accuracy",
            x="tasks",
            x_label="Adaptation tasks",
            log_y=False,
            where={"disjoint": word},
        )
        for word in map(_SPLITS.__getitem__, found)
    ]
    verdicts = list(claims(found["test"], margin))
    verdicts += [
        own._replace(id=f"{own.id}_new_classes", statement=f"On unseen classes: {own.statement}")
        for own in (claims(found["classes"], margin) if "classes" in found else ())
    ]
    for split, own in found.items():
        for name, (rows, caption) in tuning_tables(list(own.tuning)).items():
            earlier = tables[name].rows if name in tables else []
            tables[name] = Table(
                earlier + [r | {"disjoint": _SPLITS[split]} for r in rows], caption
            )
    title = "Few-shot classification on unseen domains"
    headline = {(_title(row), _MEAN): found["test"].mean(row) for row in found["test"].values}
    return Findings(title, method, verdicts, tables, plots, headline)
