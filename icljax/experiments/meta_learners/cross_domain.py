"""Few-shot classification of images from unseen domains: Wu et al. 2025, appendix H."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, Learner, Range, register, stream
from icljax.core.limits import Fraction, SampleSize, Size
from icljax.evaluation import Adaptation, FineTuned, GivenTasks, Recipe, Scores
from icljax.evaluation.baselines import tuned
from icljax.evaluation.claims import Claim, Match, reaches
from icljax.evaluation.conditions import Trials
from icljax.evaluation.intervals import Estimate, crossed_estimate, estimate
from icljax.experiments.study import Claims, Evaluation, Figures, Headline, Study
from icljax.images import Embedder, Roles
from icljax.images.domains import load_domains, made_up_domains, plain_name
from icljax.learners import (
    Adapter,
    FixedProtoNet,
    Full,
    InContext,
    LogisticRegression,
    Standardised,
    WhitenedLogistic,
)
from icljax.reporting import Line, Models, Plot, Table, interval_note, mean_row
from icljax.reporting.models import rows_of
from icljax.reporting.names import readable
from icljax.reporting.tables import Row
from icljax.runs import ModelSpec
from icljax.tasks import Episodes
from icljax.training import MetaMAML, Train
from icljax.tuning.adapting import adapt_and_score, given, tuning_sentence
from icljax.tuning.arms import Arms

Method = tuple[str, int]  # A learner, and how many tasks it adapts on.

# What the two halves of a trial do not share, and the random stream of its test.
_STREAMS = {"images": "test", "classes": "classes"}
_MEAN = "mean of all"
_LINES = [
    Line("icl", "ICL", 0, "--"),
    Line("icl_adapted", "ICL, adapted", 0),
    Line("m2icl_adapted", "M²-ICL, adapted", 1),
    Line("nearest_prototype", "Nearest prototype", style="-."),
    Line("logistic_regression", "Logistic regression", style=":"),
    Line("logistic_regression_adapted", "Logistic regression, given the tasks", 2),
]

# Table 1 of Wu et al. Its averages are computed here, since one is misprinted.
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
_PUBLISHED_RECIPE = Recipe("adam", 1e-4, 5)


def method_title(method: Method) -> str:
    """What a table calls a method."""
    name, tasks = method
    return f"{readable(name)}, {tasks} tasks" if tasks else readable(name)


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


@register("cross_domain")
class CrossDomain(Study):
    """ICL and M²-ICL on unseen image domains, beside two classifiers that train on nothing.

    Attributes:
      data: A folder in which each entry is a domain.
      made_up: With no data or domains given, uses Gaussian clusters.
      pretrain: Plain training, as in `M2ICL`. ICL gets the compute of the costliest M²-ICL.
      maml: One M²-ICL is trained for each of `adaptation.tasks`, which sets its `support_tasks`.
      trials: For each test domain. A trial cuts the domain in two afresh, adapts on one half, and
        scores `episodes` episodes of the other.
      margin: Accuracies this near count as comparable.
      held_out: The validation and then the test domains. `prepared` sets it, and `task`'s data.
      notes: What `prepared` found of duplicate images, for the report.
    """

    title = "Few-shot classification on unseen domains"
    main_patterns = ("m2icl_gains_as_published_*[0-9]",)
    claim_fields = ("margin", "data")

    data: str = ""
    domains: Roles = Roles()
    images: Embedder = Embedder()
    made_up: bool = False
    task: Episodes = Episodes()
    model: Learner
    adapter: Adapter = Full()
    pretrain: Train = Train()
    warm_start: bool = True
    maml: MetaMAML = MetaMAML()
    train: Train = Train(batch_size=1)
    adaptation: Adaptation = Adaptation(tasks=(8, 16, 32))
    validation_trials: Annotated[int, Range(1, 1000)] = 2
    trials: SampleSize = 8
    episodes: Size = 96
    margin: Fraction = 0.02
    held_out: Episodes = Episodes()
    notes: tuple[str, ...] | None = None

    def check(self) -> None:
        least = 2 * (self.task.shots + self.task.queries)
        if (self.images.images_a_class or least) < least:
            raise FieldError("images.images_a_class", f"episodes need at least {least}. Raise it.")
        if isinstance(self.model, InContext) and self.model.tokenizer.causal:
            raise FieldError("model.encoding", "an episode's queries are a set. Use 'set'.")
        self.models()  # Refuses bad fields before any image is embedded.

    def models(self) -> dict[str, ModelSpec]:
        shared = ("task", "model", "adapter", "pretrain", "warm_start", "train")
        arms, m2icl = Arms(**{name: getattr(self, name) for name in shared}), {}
        for tasks in self.adaptation.tasks:
            specs = arms.replace(maml=self.maml.replace(support_tasks=tasks)).models()
            m2icl[f"m2icl {tasks}"] = specs.pop("m2icl")
        return specs | m2icl  # The last ICL has the compute of the costliest M²-ICL.

    def prepared(self, workdir: Path, dry_run: bool) -> "CrossDomain":
        if self.made_up and not self.data and self.domains == Roles():
            found, notes = made_up_domains()
        else:
            roles, cache, usable = self.domains, workdir / "features", self.task.usable
            found, notes = load_domains(roles, self.data, self.images, cache, usable, dry_run)
        task = self.task.over(found["train"])
        held_out = self.task.replace(flip_signs=False).over(found["validation"] | found["test"])
        if held_out.dim != task.dim:
            problem = f"domains have {task.dim} and {held_out.dim} features. Embed all alike."
            raise FieldError("data", problem)
        named = Roles(**{role: tuple(names) for role, names in found.items()})
        model = self.model.replace(task=task)
        return self.replace(
            task=task, model=model, domains=named, held_out=held_out, notes=notes or None
        )

    def _trials(self, role: str, by_class: bool) -> Trials | None:
        """Trials of the domains of a role. Those `by_class` need domains with enough classes."""
        first, counts = len(self.domains.validation or ()), self.held_out.pool.counts
        ids = np.arange(first) if role == "validation" else np.arange(first, len(counts))
        ids = ids[(counts[ids] > 0).sum(axis=1) >= (1 + by_class) * self.task.classes]
        count = len(ids) * (self.validation_trials if role == "validation" else self.trials)
        fields = {"task": self.held_out, "prompts": self.episodes, "by_class": by_class}
        return Trials(domains=tuple(ids), count=count, **fields) if count else None  # type: ignore[arg-type]

    def adaptation_passes(self) -> dict[str, int]:
        domains = (len(self.domains.validation or ()), len(self.domains.test or ()))
        trials = domains[0] * self.validation_trials, domains[1] * self.trials
        return {"icl": 4 * self.seeds * self.adaptation.passes(*trials)}

    def _rivals(self, models: Models, validation: Trials, tasks: int) -> dict[str, Any]:
        """ICL as published, and baselines with the features and the penalty that validate best."""
        task, key = self.held_out, stream(0, "validation")
        if not tasks:
            rules = {
                "nearest_prototype": FixedProtoNet(task=task),
                "logistic_regression": LogisticRegression(task=task),
            }
            return {
                name: tuned([rule, Standardised(task=task, base=rule)], validation, key)
                for name, rule in rules.items()
            }
        sizes = {"batch_size": self.adaptation.tasks[-1], "steps": (_PUBLISHED_RECIPE.steps,)}
        recipe = self.adaptation.replace(clip=0, **sizes), tasks, [_PUBLISHED_RECIPE]
        pooling = functools.partial(GivenTasks, tasks=tasks)
        whitened = tuned([WhitenedLogistic(task=task)], validation, key, pooling)
        published = [FineTuned(m.learner, m.params, *recipe) for m in models["icl"]]
        logistic = pooling(*whitened)  # type: ignore[arg-type]
        return {"icl_as_published_adapted": published, "logistic_regression_adapted": logistic}

    def observe(self, models: Models, scores: Scores) -> None:
        """Tunes and scores every learner. A series' metric says what its trials kept apart."""
        for disjoint, split in _STREAMS.items():
            by_class = disjoint == "classes"
            validation = self._trials("validation", by_class) or self._trials("validation", False)
            if not (validation and (test := self._trials("test", by_class))):
                continue
            splits = {"validation": validation, split: test}
            found = adapt_and_score(models, scores.seeds, self.adaptation, splits, {})
            for tasks in (0, *self.adaptation.tasks):
                entries = self._rivals(models, validation, tasks)
                rivals = Evaluation(given(tasks), test, entries, split=split)
                found.series |= rivals.run(models, scores.seeds).series
            for (name, condition, _), series in found.series.items():
                if name != "m2icl":  # Each number of tasks has its own, so none goes unadapted.
                    values = series.values.reshape(self.seeds, -1, 1)
                    scores.series[name, condition, disjoint] = series._replace(values=values)
            for name, (rows, caption) in found.tables.items():
                table = scores.tables.setdefault(name, Table([], caption))
                table.rows.extend(row | {"disjoint": disjoint} for row in rows)

    def _accuracies(self, scores: Scores, disjoint: str) -> dict[Method, np.ndarray]:
        """`[seeds, domains, trials]`, by learner and number of adaptation tasks."""
        tasks, found = {given(count): count for count in (0, *self.adaptation.tasks)}, {}
        for (name, label, _), series in scores.select(metric=disjoint).series.items():
            method = name.removesuffix("_adapted"), tasks[label]
            found[method] = series.values.reshape(self.seeds, -1, self.trials)
        return found

    def claims_from(self, scores: Scores) -> Claims:
        yield from claims(self._accuracies(scores, "images"), self.margin)
        if unseen := self._accuracies(scores, "classes"):
            for claim in claims(unseen, self.margin):
                id, statement = f"{claim.id}_new_classes", f"On unseen classes: {claim.statement}"
                yield claim._replace(id=id, statement=statement)

    def _rows(self, scores: Scores, disjoint: str) -> Iterator[tuple[Method, Row]]:
        """Each method's accuracy in each test domain, and then in their mean."""
        names = [*(self.domains.validation or ()), *(self.domains.test or ())]
        test = self._trials("test", disjoint == "classes")
        tested = [names[i] for i in test.domains] if test else []
        for (name, tasks), values in self._accuracies(scores, disjoint).items():
            columns = [*values.swapaxes(0, 1), values.mean(axis=1, dtype=float)]
            for domain, trials in zip([*tested, _MEAN], columns, strict=True):
                labels = {"learner": name + "_adapted" * bool(tasks), "condition": domain}
                row = mean_row(trials, "trials", **labels, n=self.task.support, metric="accuracy")
                yield (name, tasks), row

    def tables(self, scores: Scores) -> dict[str, Table]:
        """A method that does not adapt has the same results at every number of tasks."""
        results: list[Row] = []
        wide: dict[str, dict[Any, Row]] = {disjoint: {} for disjoint in _STREAMS}  # As in Table 1.
        for disjoint, table in wide.items():
            for method, row in self._rows(scores, disjoint):
                counts = method[1:] if method[1] else self.adaptation.tasks
                results += [row | {"tasks": count, "disjoint": disjoint} for count in counts]
                cell = f"{100 * row['mean']:.1f} ± {100 * (row['high'] - row['mean']):.1f}"
                paper = dict(zip(map(plain_name, _DOMAINS), _TABLE_1.get(method, ()), strict=False))
                if disjoint == "images" and (theirs := paper.get(plain_name(row["condition"]))):
                    cell += f" ({theirs})"
                cells = table.setdefault(method, {"learner and tasks": method_title(method)})
                cells[row["condition"]] = cell
        summary = (
            "Accuracy in percent, on images that adaptation did not see, with "
            f"{interval_note(scores, self.trials)} Figures in brackets are the paper's. They are "
            "not comparable, since the data differ."
        )
        unseen = "The same on classes that adaptation did not see, for domains that have enough."
        published = [
            {"method": method_title(method)}
            | dict(zip((*_DOMAINS, "mean"), (*row, float(np.mean(row))), strict=True))
            for method, row in _TABLE_1.items()
        ]
        other = "Table 1 of Wu et al., on Meta-Dataset. It is not comparable with the tables above."
        return {
            "results": Table(results),
            "summary": Table(list(wide["images"].values()), summary),
            "classes": Table(list(wide["classes"].values()), unseen),
            "published": Table(published, other),
        }

    def figures(self, scores: Scores) -> Figures:
        note = interval_note(scores, self.trials)
        for disjoint in dict.fromkeys(metric for *_, metric in scores.series):
            caption = f"Accuracy on {disjoint} that adaptation did not see. Bands are {note}"
            axes = ("results", "tasks", "Adaptation tasks", False, {"disjoint": disjoint})
            yield Plot(f"disjoint_{disjoint}", caption, _LINES, "Accuracy", *axes)

    def headline(self, scores: Scores) -> Headline:
        found = self._accuracies(scores, "images").items()
        return {(method_title(method), _MEAN): v.mean(axis=1, dtype=float) for method, v in found}

    def model_behind(self, learner: str, condition: str) -> str:
        labels = {method_title(("icl", tasks)): "icl" for tasks in (0, *self.adaptation.tasks)}
        labels |= {method_title(("m2icl", n)): f"m2icl {n}" for n in self.adaptation.tasks}
        return labels.get(learner, "")

    def method(self, scores: Scores) -> Iterator[str]:
        task, roles, costliest = self.task, self.domains, f"m2icl {self.adaptation.tasks[-1]}"
        icl, m2icl = (rows_of(scores, "models", name)[0]["passes"] for name in ("icl", costliest))
        yield from (
            f"Training domains: {', '.join(roles.train or ())}. Validation domains: "
            f"{', '.join(roles.validation or ())}. Images are {self.images.size} pixels a side.",
            *(self.notes or ()),
            f"Episodes are {task.classes}-way {task.shots}-shot, with {task.queries} other images "
            "of each class as queries. Labels are shuffled in each episode.",
            "A trial cuts a domain's images, or its classes, in two. Learners adapt on "
            f"one half, and all are scored on the same {self.episodes} episodes of the other.",
            f"ICL trained for {icl:,} passes over a prompt, and the costliest M²-ICL for "
            f"{m2icl:,}, apart from any shared warm start. Each number of tasks has its own "
            "M²-ICL.",
            f"On the validation domains, ICL and M²-ICL took {tuning_sentence(self.adaptation)}, "
            "apart for seen classes and for unseen ones.",
            "As published, ICL adapts by 5 steps of Adam at a rate of 0.0001, on all its tasks.",
            "The baselines' features and penalties are chosen on the validation domains. Given "
            "tasks, logistic regression first whitens the variation within their classes.",
            "Claims have intervals over the test domains, and over any seeds. They are wider than "
            "those of the tables, which hold for these domains only.",
        )
