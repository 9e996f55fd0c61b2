"""What Wu et al. 2025 report and claim of few-shot classification on unseen domains."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from icljax.evaluation import Claim, Estimate, Match, Recipe, estimate, reaches
from icljax.evaluation.intervals import crossed_estimate
from icljax.experiments.study import Claims
from icljax.reporting import Table
from icljax.reporting.names import readable

Method = tuple[str, int]  # A learner, and how many tasks it adapts on.

# Table 1. Its averages are computed here, since one is misprinted.
_DOMAINS = ("traffic_signs", "mscoco", "mnist", "cifar10", "cifar100")
_TABLE_1 = {
    ("icl", 0): (45.4, 35.5, 88.1, 65.2, 55.9),
    ("icl", 8): (41.9, 35.1, 76.4, 64.9, 55.5),
    ("icl", 16): (43.3, 36.2, 78.5, 66.0, 56.3),
    ("icl", 32): (46.1, 36.5, 83.2, 66.8, 58.3),
    ("m2icl", 8): (45.9, 39.4, 86.6, 67.4, 57.2),
    ("m2icl", 16): (47.5, 40.6, 88.9, 68.0, 57.9),
    ("m2icl", 32): (52.6, 44.1, 91.0, 69.4, 59.2),
}
PUBLISHED = {method: dict(zip(_DOMAINS, row, strict=True)) for method, row in _TABLE_1.items()}
PUBLISHED_RECIPE = Recipe("adam", 1e-4, 5)


def method_title(method: Method) -> str:
    """What a table calls a method."""
    name, tasks = method
    return f"{readable(name)}, {tasks} tasks" if tasks else readable(name)


def published_table() -> Table:
    """The paper's own figures."""
    rows = [
        {"method": method_title(method), **row, "mean": float(np.mean(_TABLE_1[method]))}
        for method, row in PUBLISHED.items()
    ]
    caption = "Table 1 of Wu et al., on Meta-Dataset. It is not comparable with the tables above."
    return Table(rows, caption)


def claims(
    accuracies: Mapping[Method, Float[np.ndarray, "seeds domains trials"]], margin: float
) -> Claims:
    """Appendix H's claims and two of ours, with intervals over the domains and the seeds."""
    counts = sorted(tasks for name, tasks in accuracies if name == "m2icl")
    few, many, plain = counts[0], counts[-1], ("icl", 0)

    def lead(winner: Method, loser: Method) -> Estimate:
        gaps = accuracies[winner] - accuracies[loser]
        if gaps.shape[1] == 1:
            return estimate(gaps[:, 0], "trials")
        return crossed_estimate(gaps.mean(axis=-1, dtype=float), "domains")

    for tasks in counts:
        opening, icl = f"Adapting ICL on {tasks} tasks, as published,", ("icl_as_published", tasks)
        if tasks < many or few == many:
            id = "adapting_hurts" if tasks == few else f"adapting_hurts_{tasks}"
            yield Claim(id, f"{opening} hurts.", lead(plain, icl))
        else:
            yield Claim("adapting_helps", f"{opening} helps.", lead(icl, plain))
        opening, m2icl = f"Adapted on {tasks} tasks, M²-ICL beats", ("m2icl", tasks)
        yield Claim(f"m2icl_beats_icl_{tasks}", f"{opening} unadapted ICL.", lead(m2icl, plain))
        statement = f"{opening} ICL adapted on the same."
        yield Claim(f"m2icl_beats_icl_adapted_{tasks}", statement, lead(m2icl, ("icl", tasks)))
        if m2icl in _TABLE_1:
            gain = round(float(np.mean(_TABLE_1[m2icl]) - np.mean(_TABLE_1["icl", tasks])) / 100, 3)
            statement = f"{opening} a tuned, adapted ICL by the published {100 * gain:.1f} points."
            id = f"m2icl_gains_as_published_{tasks}"
            yield reaches(id, statement, lead(m2icl, ("icl", tasks)), gain)
    if few < many:
        statement = f"M²-ICL's gain over unadapted ICL grows from {few} tasks to {many}."
        yield Claim("gain_grows", statement, lead(("m2icl", many), ("m2icl", few)))
        for id, method in (("icl", ("icl_as_published", many)), ("m2icl", ("m2icl", few))):
            statement = f"{method_title(method)}, is comparable with unadapted ICL."
            yield Match(f"{id}_is_comparable", statement, lead(method, plain), margin)
    for id, words, rival in (
        ("prototype", "nearest prototype", ("nearest_prototype", 0)),
        ("logistic", "logistic regression given the same images", ("logistic_regression", many)),
    ):
        statement = f"Adapted on {many} tasks, M²-ICL beats {words}. This claim is ours."
        yield Claim(f"m2icl_beats_{id}", statement, lead(("m2icl", many), rival))
