"""What the experiments on transformers against classic meta-learners share."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated

import jax
import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, Learner, Range, Task, build, kind_of, stream
from icljax.core.limits import Fraction
from icljax.evaluation import Match, Prompts, estimate, seed_keys
from icljax.evaluation.agreements import TRUTH, Agreement, agreement_by_seed
from icljax.evaluation.claims import undecided
from icljax.evaluation.decisions import regions
from icljax.evaluation.errors import listed
from icljax.evaluation.predictors import Fitted, untrained
from icljax.experiments.experiment import (
    Experiment,
    Models,
    inequalities,
    interval_note,
    models_table,
)
from icljax.learners import BayesClassifier, count_parameters, sized
from icljax.reporting import Boundaries, Line, Matrix, Plot, Table
from icljax.reporting.figures import REFERENCE_STYLES
from icljax.reporting.findings import Row, interval_columns
from icljax.reporting.pictures import region_rows
from icljax.runs import ModelSpec
from icljax.runs.memory import require_scoring
from icljax.runtime.limits import require_memory
from icljax.tasks import Mixture
from icljax.tasks.wrappers import resized
from icljax.training import Train

# The learner that Wu et al. call optimal for each type: trained, and in its fixed form.
NAMED = {
    "pair_wise": ("matchnet", "fixed_matchnet"),
    "prototype": ("protonet", "fixed_protonet"),
    "amortized": ("cnp", "mean_rule"),
}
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
Scores = Float[np.ndarray, "seeds prompts"]
Entrants = Callable[[int], dict[str, Fitted]]  # By seed.


def label(name: str) -> str:
    """What a report calls a learner or a type."""
    if name.endswith(_TWIN):
        return f"{label(name.removesuffix(_TWIN))}, next seed"
    return _LABELS.get(name, name.replace("_", " "))


def scored(found: Agreement) -> list[str]:
    """The learners that have curves of their own: neither the controls nor the truth."""
    return [name for name in found.names[:-1] if not name.endswith(_TWIN)]


def bayes(task: Task, particles: int) -> dict[str, Fitted]:
    """The task's Bayes rule, if one is known."""
    known = "bayes_classifier" in task.references
    return {"bayes": untrained(BayesClassifier(task=task, particles=particles))} if known else {}


class ClassifierStudy(Experiment):
    """A transformer and its rivals, with the same training, on the types of a mixture.

    Attributes:
      sizes: The context sizes to score.
      judged: The context sizes that claims and agreement average over.
      queries: Fresh inputs that each test prompt asks about.
      margin: Accuracies this near count as the same.
      disagreement: Two learners count as one algorithm if the share of queries on which they
        differ is within this of the share on which two seeds of either one differ.
      equal_sizes: Changes each rival's width, to give it the model's number of weights.
      particles: Samples of the Bayes rule's posterior, where that has no closed form.
      drawn: Prompts of each type whose boundaries are drawn, from `drawn_examples` examples.
    """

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
        if not self.task.categorical:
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

    @property
    def learners(self) -> dict[str, Learner]:
        """The model and its rivals, built for the mixture."""
        return {"icl": self.model} | {kind_of(type(rival)): rival for rival in self._rivals}

    @functools.cached_property
    def _rivals(self) -> Sequence[Learner]:
        if not (self.equal_sizes and all(own.trainable for own in (self.model, *self.rivals))):
            return self.rivals
        try:
            return [sized(rival, count_parameters(self.model)) for rival in self.rivals]
        except FieldError as error:
            raise FieldError("equal_sizes", error.problem) from None

    def named(self, kind: str) -> str | None:
        """The rival that the paper calls optimal for a type, if it takes part."""
        return next((name for name in NAMED.get(kind, ()) if name in self.learners), None)

    def fixed(self, kind: str) -> dict[str, Fitted]:
        """The fixed form of a type's named learner."""
        if kind not in NAMED:
            return {}
        return {"fixed": untrained(build(Learner, NAMED[kind][1], task=self.task))}

    def spec(self, name: str, task: Task) -> ModelSpec:
        """One of the learners, to be trained on `task`."""
        return ModelSpec(task=task, model=self.learners[name].replace(task=task), train=self.train)

    def preflight(self) -> None:
        pairs = len(self.sizes) * (len(self.learners) + 6) ** 2 * (len(self.types) + 1)
        require_memory(
            4 * self.seeds * self.test_prompts * pairs, "keeping the scores", "test_prompts"
        )
        for rule, _ in bayes(
            resized(self.task, points=max(*self.sizes, 2)), self.particles
        ).values():
            require_scoring(rule, 1)

    def measure(
        self, entrants: Entrants, task: Task, prompts: int | None = None, twins: Sequence[str] = ()
    ) -> Agreement:
        """Each seed's learners on that seed's own prompts, beside the next seed's of `twins`."""
        count = prompts or self.test_prompts
        condition = Prompts(task=task, count=count, sizes=self.sizes, queries=self.queries)
        learners = listed([entrants(seed) for seed in range(self.seeds)])
        for name in twins if self.seeds > 1 else ():
            learners[name + _TWIN] = [*learners[name][1:], learners[name][0]]
        return agreement_by_seed(learners, condition, seed_keys(self.seeds))

    def agreeing(self, found: Agreement, first: str, second: str = TRUTH) -> Scores:
        """Agreement, or by default accuracy, averaged over the judged sizes."""
        return found.at(self.judged).between(first, second).mean(axis=-1, dtype=float)

    def equal(self, id: str, statement: str, found: Agreement, first: str, second: str) -> Match:
        """The claim that two learners are as accurate as each other."""
        gap = self.agreeing(found, first) - self.agreeing(found, second)
        return Match(id, statement, estimate(gap, "prompts"), self.margin)

    def one_algorithm(self, id: str, statement: str, found: Agreement, other: str) -> Match:
        """The claim that ICL and another learner decide as alike as two seeds of either do."""
        apart = 1 - self.agreeing(found, "icl", other)
        if other + _TWIN not in found.names:
            match = Match(id, statement, estimate(apart, "prompts"), self.disagreement)
            return undecided(match, "its control needs a second seed")
        by_seed = [1 - self.agreeing(found, name, name + _TWIN) for name in ("icl", other)]
        excess = apart - np.mean(by_seed, axis=0)
        return Match(id, statement, estimate(excess, "prompts"), self.disagreement)

    def boundaries(self, learners: Mapping[str, Fitted], kind: str, task: Task) -> Iterator[Row]:
        """The rows of the boundary plots for one type. The prompts are not picked."""
        named = {label(name): fitted for name, fitted in learners.items()}
        for i in range(self.drawn):
            key = jax.random.fold_in(stream(0, f"boundaries {kind}"), i)
            condition = kind if self.drawn == 1 else f"{kind} {i + 1}"
            yield from region_rows(regions(named, task, key, self.drawn_examples), condition)

    @property
    def note(self) -> str:
        """What the intervals are over."""
        return interval_note(self.seeds, self.test_prompts, "prompts")

    def tables(
        self, found: Mapping[str, Agreement], boundaries: list[Row], models: Models
    ) -> dict[str, Table]:
        """Accuracy, agreement and boundaries for each condition."""
        results, summary, gaps, pairs = [], [], [], []
        for condition, scores in found.items():
            for name in scored(scores):
                row = {"learner": name, "condition": condition}
                summary.append(row | _columns(self.agreeing(scores, name)))
                results += [
                    row | {"n": n, "metric": "accuracy"} | _columns(scores.accuracy(name)[..., i])
                    for i, n in enumerate(self.sizes)
                ]
            pairs += [
                {"condition": condition, "row": label(first), "column": label(second)}
                | _columns(self.agreeing(scores, first, second))
                for first in scores.names
                for second in scores.names
            ]
            for n in self.judged if "bayes" in scores.names else ():
                gap = (scores.at([n]).accuracy("bayes") - scores.at([n]).accuracy("icl"))[..., 0]
                gaps.append({"condition": condition, "n": n} | _columns(gap))
        tables = {
            "results": Table(results),
            "summary": Table(summary, f"Accuracy at {self._judged}, with {self.note}"),
            "gaps": Table(gaps, "How far ICL's accuracy is below the Bayes rule's."),
            "agreement": Table(pairs),
            "boundaries": Table(boundaries),
            "models": models_table(models),
        }
        return {name: table for name, table in tables.items() if table.rows}

    def _headline(self, found: Mapping[str, Agreement]) -> dict[tuple[str, str], Scores]:
        return {
            (n, kind): self.agreeing(own, n) for kind, own in found.items() for n in self.learners
        }

    @property
    def _judged(self) -> str:
        return f"{', '.join(map(str, self.judged))} examples, averaged"

    def lines(self, names: Sequence[str]) -> list[Line]:
        """Trained learners keep one colour in every figure; the rest are grey."""
        colours = {name: i for i, name in enumerate(self.learners)}
        greys = [name for name in names if name not in colours and name != "bayes"]
        styles = dict(zip(greys, (s for s in REFERENCE_STYLES if s != "-"), strict=False))
        return [Line(name, label(name), colours.get(name), styles.get(name, "-")) for name in names]

    def plots(self, found: Mapping[str, Agreement]) -> list[Plot | Matrix | Boundaries]:
        """The figures of `tables`."""
        names = dict.fromkeys(name for scores in found.values() for name in scored(scores))
        caption = f"Accuracy by context size. Bands are {self.note}"
        return [
            Plot("accuracy", caption, self.lines(list(names)), "Accuracy", log_y=False),
            Boundaries(
                "boundaries",
                f"Decision regions from the same {self.drawn_examples} examples, for seed 0. Past "
                "two dimensions, the other coordinates stay at the examples' mean.",
            ),
            Matrix(
                "agreement",
                f"How often two learners pick the same class, in percent, at {self._judged}. "
                f"± gives {self.note}",
                "agreement",
                shares=True,
            ),
        ]

    def method(self) -> list[str]:
        """What holds for both experiments."""
        return [
            f"Tasks have d = {self.task.dim} and {self.task.outputs} classes. Trained learners "
            f"all had {self.train.steps:,} steps of {self.train.batch_size} prompts.",
            f"Every learner sees the same test prompts, each with {self.queries} fresh queries. "
            "Classes that tie share the credit.",
            f"Claims are judged at {self._judged}. Accuracies within {self.margin:g} count as "
            "equal.",
            "Two learners count as one algorithm if they differ on a share of the queries that is "
            f"within {self.disagreement:g} of the share on which two seeds of either differ.",
        ]

    def _fairness(self, models: Models, suffix: str = "") -> list[str]:
        return inequalities({label(name): models[name + suffix][0] for name in self.learners})


def _columns(scores: Scores) -> Row:
    return interval_columns(estimate(scores, "prompts"))


def fitted(models: Models, name: str, seed: int) -> Fitted:
    """A trained model, as the evaluator takes it."""
    return models[name][seed].learner, models[name][seed].params
