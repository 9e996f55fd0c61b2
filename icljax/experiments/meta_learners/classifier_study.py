"""What the experiments on transformers against classic meta-learners share."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import jax
import numpy as np

from icljax.core import FieldError, Learner, Range, Task, kind_of, stream
from icljax.core.limits import Fraction
from icljax.evaluation import ByUnit, Claim, Match, Prompts, Scores, regions, undecided, within
from icljax.evaluation.agreements import TRUTH, same_class_as, with_truth
from icljax.evaluation.claims import no_worse
from icljax.evaluation.evaluator import as_predictor
from icljax.evaluation.intervals import interval_of
from icljax.evaluation.scores import Table
from icljax.experiments.study import Evaluation, Figures, FromModels, Headline, Study
from icljax.learners import BayesClassifier, count_parameters, sized
from icljax.reporting import Boundaries, Line, Matrix, Plot, interval_note, mean_row, result_rows
from icljax.reporting.figures import REFERENCE_STYLES
from icljax.reporting.models import Models, inequalities
from icljax.reporting.pictures import region_rows
from icljax.reporting.tables import Row
from icljax.runs import ModelSpec, Trained
from icljax.tasks import Mixture
from icljax.training import Train

# The learner that Wu et al. call optimal for each type.
_NAMED = {"pair_wise": "matchnet", "prototype": "protonet", "amortized": "cnp"}
_LABELS = {
    "icl": "ICL",
    "matchnet": "MatchNet",
    "protonet": "ProtoNet",
    "cnp": "CNP",
    "maml": "MAML",
    "bayes": "Bayes",
    "fixed": "fixed form",
}
_TWIN = "_twin"  # Ends the name of a learner's control: the same learner, from the next seed.

ContextSize = Annotated[int, Range(0, 8192)]


def label(name: str) -> str:
    """What a report calls a learner or a type."""
    if name.endswith(_TWIN):
        return f"{label(name.removesuffix(_TWIN))}, next seed"
    return _LABELS.get(name, name.replace("_", " "))


def above_best(values: ByUnit, rivals: Sequence[ByUnit]) -> ByUnit:
    """The best of several rivals is picked on half of the prompts, and measured on the rest."""
    if len(rivals) == 1:
        return values - rivals[0]
    return (values - max(rivals, key=lambda rival: rival[:, ::2].mean()))[:, 1::2]


def _next_seeds(label: str, models: Models) -> list[Trained]:
    return [*models[label][1:], models[label][0]]


class ClassifierStudy(Study):
    """A transformer and its rivals, with the same training, on the types of a mixture.

    Attributes:
      sizes: The context sizes to score.
      judged: The context sizes that claims and agreement average over.
      queries: Fresh inputs that each test prompt asks about.
      margin: A learner is as good as another if its accuracy is less than this below the other's.
      disagreement: Two learners decide alike if the share of queries on which they
        differ is within this of the share on which two seeds of either one differ.
      equal_sizes: Changes each rival's width, to give it the model's number of weights.
      particles: Samples of the Bayes rule's posterior, where that has no closed form.
      drawn: Prompts of each type whose boundaries are drawn, from `drawn_examples` examples.
    """

    claim_fields = ("margin", "disagreement", "judged")

    task: Mixture = Mixture()
    model: Learner
    rivals: tuple[Learner, ...] = ("matchnet", "protonet", "cnp")  # type: ignore[assignment]
    train: Train = Train()
    sizes: tuple[ContextSize, ...] = (0, 1, 2, 4, 8, 16, 32)
    judged: tuple[ContextSize, ...] = (8, 16, 32)
    test_prompts: Annotated[int, Range(4, 2**20)] = 1024
    queries: Annotated[int, Range(1, 8192)] = 32
    margin: Fraction = 0.02
    disagreement: Fraction = 0.05
    equal_sizes: bool = False
    particles: Annotated[int, Range(16, 2**20)] = 1024
    drawn: Annotated[int, Range(1, 16)] = 1
    drawn_examples: Annotated[int, Range(1, 8192)] = 16

    def check(self) -> None:
        if not self.task.target.categorical:
            raise FieldError("task.tasks", "must be classification. For regression use train.py.")
        if len(self.types) < len(self.task.tasks):
            raise FieldError("task.tasks", "has two of one kind. List each kind once.")
        if len(self.learners) <= len(self.rivals):
            raise FieldError("rivals", "has two of one kind, or an 'icl'. List each kind once.")
        if list(self.sizes) != sorted(set(self.sizes)):
            raise FieldError("sizes", f"must increase, as in {tuple(sorted(set(self.sizes)))}.")
        if missing := sorted(set(self.judged) - set(self.sizes)):
            raise FieldError("judged", f"{missing[0]} is not among the sizes. Add it there.")
        longest = max(*self.sizes, self.drawn_examples)
        for name, learner in self.learners.items():
            field = "model" if learner is self.model else "rivals"
            if not learner.trainable:
                raise FieldError(field, f"{name!r} has nothing to train. Use one such as 'cnp'.")
            if longest > (learner.max_context or longest):
                raise FieldError(field, f"cannot take {longest} examples. Raise task.points.")

    @property
    def types(self) -> dict[str, Task]:
        """The mixture's tasks, by kind."""
        return {kind_of(type(task)): task for task in self.task.tasks}

    @functools.cached_property
    def learners(self) -> dict[str, Learner]:
        """The model and its rivals, built for the mixture."""
        rivals = self.rivals
        if self.equal_sizes and all(each.trainable for each in (self.model, *rivals)):
            try:
                rivals = tuple(sized(rival, count_parameters(self.model)) for rival in rivals)
            except FieldError as error:
                raise FieldError("equal_sizes", error.problem) from None
        return {"icl": self.model} | {kind_of(type(rival)): rival for rival in rivals}

    def named(self, kind: str) -> str | None:
        """The rival that the paper calls optimal for a type, if it takes part."""
        return name if (name := _NAMED.get(kind)) in self.learners else None

    def bayes(self, task: Task) -> dict[str, Learner]:
        """The task's Bayes rule, if one is known."""
        known = "bayes_classifier" in task.references
        return {"bayes": BayesClassifier(task=task, particles=self.particles)} if known else {}

    def spec(self, name: str, task: Task) -> ModelSpec:
        """One of the learners, to be trained on `task`."""
        return ModelSpec(task=task, model=self.learners[name].replace(task=task), train=self.train)

    def evaluation(
        self, label: str, task: Task, entries: Mapping[str, Any], twins: Sequence[str] = ()
    ) -> Evaluation:
        """How often each two entries agree. Those in `twins` also meet their next seed."""
        controls = {name + _TWIN: FromModels(_next_seeds, entries[name]) for name in twins}
        entries = {**entries, **(controls if self.seeds > 1 else {})}
        asked = Prompts(task=task, count=self.test_prompts, sizes=self.sizes, queries=self.queries)
        return Evaluation(label, asked, entries, same_class_as(entries))

    def draw(self, models: Models, scores: Scores, shown: Mapping[str, Sequence[Any]]) -> None:
        """Records the first seed's boundaries of some entries of each condition in `shown`."""
        rows: list[Row] = []
        for evaluation in (each for each in self.evaluations() if each.label in shown):
            kind, task, drawn = evaluation.label, evaluation.condition.task, {}
            for name, entry in evaluation.entries(models).items():
                if name in shown[kind]:
                    first: Any = as_predictor(entry[0] if isinstance(entry, list) else entry)
                    drawn[label(name)] = first.learner, first.params
            for i in range(self.drawn):  # The prompts are not picked.
                key = jax.random.fold_in(stream(0, f"boundaries {kind}"), i)
                title = kind if self.drawn == 1 else f"{kind} {i + 1}"
                rows += region_rows(regions(drawn, task, key, self.drawn_examples), title)
        scores.tables["boundaries"] = Table(rows)

    def agreeing(self, scores: Scores, first: str, second: str = TRUTH) -> ByUnit:
        """In one condition: agreement, or by default accuracy, averaged over the judged sizes."""
        columns = [self.sizes.index(n) for n in self.judged]
        return scores.of(first, metric=second)[..., columns].mean(axis=-1, dtype=float)

    def as_good(self, id: str, statement: str, lead: ByUnit) -> Claim:
        """The claim that a learner with this lead in accuracy is no worse than its rival."""
        return no_worse(id, statement, interval_of(lead), self.margin)

    def lead(self, scores: Scores, learner: str, *rivals: str) -> ByUnit:
        """One learner's accuracy, less that of the best of some others."""
        theirs = [self.agreeing(scores, rival) for rival in rivals]
        return above_best(self.agreeing(scores, learner), theirs)

    def decide_alike(self, id: str, statement: str, scores: Scores, rival: str) -> Match:
        """The claim that ICL and a rival decide as alike as two seeds of either do."""
        apart = 1 - self.agreeing(scores, "icl", rival)
        if rival + _TWIN not in scores.predictors:
            match = within(id, statement, apart, self.disagreement)
            return undecided(match, "its control needs a second seed")
        by_seed = [1 - self.agreeing(scores, name, name + _TWIN) for name in ("icl", rival)]
        return within(id, statement, apart - np.mean(by_seed, axis=0), self.disagreement)

    def curves(self, scores: Scores) -> Scores:
        """The accuracies of all but the controls."""
        return scores.select([n for n in scores.predictors if not n.endswith(_TWIN)], metric=TRUTH)

    def tables(self, scores: Scores) -> dict[str, Table]:
        summary, gaps, pairs = [], [], []
        for kind in scores.conditions:
            one = with_truth(scores.select(condition=kind))
            for name in self.curves(one).predictors[:-1]:
                summary.append(mean_row(self.agreeing(one, name), learner=name, condition=kind))
            for a, b in itertools.product(one.predictors, repeat=2):
                cell = {"condition": kind, "row": label(a), "column": label(b)}
                pairs.append(mean_row(self.agreeing(one, a, b), **cell))
            for n in self.judged if "bayes" in one.predictors else ():
                gap = (one.of("bayes") - one.of("icl"))[..., self.sizes.index(n)]
                gaps.append(mean_row(gap, condition=kind, n=n))
        return {
            "results": Table(result_rows(self.curves(scores), metric="accuracy")),
            "summary": Table(summary, f"Accuracy at {self._judged}, with {interval_note(scores)}"),
            "gaps": Table(gaps, "How far ICL's accuracy is below the Bayes rule's."),
            "agreement": Table(pairs),
        }

    @property
    def _judged(self) -> str:
        return f"{', '.join(map(str, self.judged))} examples, averaged"

    def lines(self, scores: Scores) -> list[Line]:
        """Trained learners keep one colour in every figure; the rest are grey."""
        names, colours = self.curves(scores).predictors, {n: i for i, n in enumerate(self.learners)}
        greys = [name for name in names if name not in colours and name != "bayes"]
        styles = dict(zip(greys, (s for s in REFERENCE_STYLES if s != "-"), strict=False))
        return [Line(name, label(name), colours.get(name), styles.get(name, "-")) for name in names]

    def figures(self, scores: Scores) -> Figures:
        note = interval_note(scores)
        caption = f"Accuracy by context size. Bands are {note}"
        yield Plot("accuracy", caption, self.lines(scores), "Accuracy", log_y=False)
        yield Boundaries(
            "boundaries",
            f"Decision regions from the same {self.drawn_examples} examples, for the first seed. "
            "Past two dimensions, the other coordinates stay at the examples' mean.",
        )
        caption = f"How often two learners pick the same class, in percent, at {self._judged}."
        yield Matrix("agreement", f"{caption} ± gives {note}", "agreement", shares=True)

    def headline(self, scores: Scores) -> Headline:
        by_kind = {kind: scores.select(condition=kind) for kind in scores.conditions}
        return {(n, k): self.agreeing(by_kind[k], n) for k in by_kind for n in self.learners}

    def method(self, scores: Scores) -> Iterator[str]:
        yield from (
            f"Tasks have d = {self.task.dim} and {self.task.target.outputs} classes. Trained "
            f"learners all had {self.train.steps:,} steps of {self.train.batch_size} prompts.",
            f"Every learner sees the same test prompts, each with {self.queries} fresh queries. "
            "Classes that tie share the credit.",
            f"Claims are judged at {self._judged}. A learner is as accurate as another if it is "
            f"ahead, or behind by under {self.margin:g}.",
            "Two learners decide alike if they differ on a share of the queries that is "
            f"within {self.disagreement:g} of the share on which two seeds of either differ.",
        )
        # The first models are the transformer and its rivals, on one task.
        rivals = zip(map(label, self.learners), self.models(), strict=False)
        yield from inequalities(scores, dict(rivals))
