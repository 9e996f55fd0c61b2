"""When does in-context learning emerge? Chan et al. 2022 and Reddy 2024."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from icljax.analysis import ablated
from icljax.core import FieldError, Learner, Prompt, Range, register
from icljax.core.limits import SampleSize
from icljax.evaluation import ByUnit, Prompts, Scores, Watch, positive
from icljax.experiments.mechanisms import induction_heads
from icljax.experiments.study import Claims, Evaluation, Figures, Headline, Study
from icljax.reporting import Line, Models, Plot, Table, interval_note, mean_row
from icljax.reporting.models import watched_table
from icljax.runs import ModelSpec
from icljax.tasks import BurstyClasses
from icljax.training import Train
from icljax.training.chosen_steps import ChosenSteps, checked_choice

_CONTEXT, _LABELS, _WEIGHTS = _TESTS = ("new_classes", "changed_labels", "in_weights")
_LINES = [
    Line(_CONTEXT, "In context: new classes", 0),
    Line(_LABELS, "In context: changed labels", 2, "--"),
    Line(_WEIGHTS, "In weights", 1),
]
_LEARNED = 0.75  # An accuracy far above that of picking any label in the context.


def _label(burst: int, item_classes: int) -> str:
    return f"burst {burst}, {item_classes:,} classes"


def _token_names(prompt: Prompt) -> list[str]:
    labels = np.asarray(prompt.y).argmax(axis=1)
    names = [name for i, y in enumerate(labels, 1) for name in (f"x{i}", f"y{i} = {y}")]
    return [*names[:-2], f"query ({labels[-1]})"]


@register("emergence")
class Emergence(Study):
    """Trains at each burstiness and number of classes, and watches both kinds of learning.

    Attributes:
      task: Its own `burst` is that of every in-context test.
      bursts: The `burst` to train at, rising.
      item_classes: The numbers of item classes to train on, rising.
      scored_at: The steps at which models are scored, in any form that `train.keep` takes. The
        burstiest model with the most classes keeps them too.
    """

    title = "In-context and in-weights learning"

    task: BurstyClasses
    model: Learner
    bursts: tuple[Annotated[int, Range(0)], ...] = (0, 4)
    item_classes: tuple[Annotated[int, Range(2)], ...] = (64, 4096)
    train: Train = Train()
    scored_at: ChosenSteps = 100
    test_prompts: SampleSize = 1024

    def check(self) -> None:
        object.__setattr__(self, "scored_at", checked_choice("scored_at", self.scored_at))
        for name in ("bursts", "item_classes"):
            if list(values := getattr(self, name)) != sorted(set(values)):
                raise FieldError(name, f"must increase, as in {tuple(sorted(set(values)))}.")
        if not (induction_heads.has_heads(self.model) and self.model.encoding == "interleaved"):
            raise FieldError("model", "its heads are read. Use attention on 'interleaved' tokens.")
        try:
            for label in self._tasks:
                self._test(label, _CONTEXT)
        except FieldError as error:
            raise FieldError("bursts or task.burst", error.problem) from None

    @functools.cached_property
    def _tasks(self) -> dict[str, BurstyClasses]:
        """What each model trains on, by its label."""
        return {
            _label(burst, classes): self.task.replace(burst=burst, item_classes=classes)
            for classes, burst in itertools.product(self.item_classes, self.bursts)
        }

    @property
    def _ends(self) -> list[str]:
        """The labels with the least burstiness and the fewest classes, and with the most."""
        return [_label(self.bursts[end], self.item_classes[end]) for end in (0, -1)]

    def _test(self, label: str, test: str) -> BurstyClasses:
        return self._tasks[label].replace(burst=self.task.burst, test=test)

    def models(self) -> dict[str, ModelSpec]:
        kept, specs = self.train.replace(keep=self.scored_at), {}
        for label, task in self._tasks.items():
            train = kept if label == self._ends[1] else self.train
            specs[label] = ModelSpec(task=task, model=self.model.replace(task=task), train=train)
        return specs

    def watches(self, label: str) -> tuple[Watch, ...]:
        tests = [Watch(name=t, task=self._test(label, t), at=self.scored_at, n=-1) for t in _TESTS]
        return (*tests, *super().watches(label))

    def _evaluation(self, label: str, test: str, predictors: dict[str, Any]) -> Evaluation:
        prompts = Prompts(task=self._test(label, test), count=self.test_prompts)
        return Evaluation(label, prompts, predictors)

    def evaluations(self) -> Iterator[Evaluation]:
        """A series' predictor names its test, and its condition the setting of training."""
        for label, test in itertools.product(self._tasks, _TESTS):
            yield self._evaluation(label, test, {test: label})

    def observe(self, models: Models, scores: Scores) -> None:
        plain, rich = self._ends
        task, count = self._test(rich, _CONTEXT), self.test_prompts
        heads = induction_heads.follow(scores, rich, models[rich], task, count, _token_names)
        # The control: the heads in the same places, in a model that answers from its weights.
        for label, test in ((rich, _CONTEXT), (plain, _WEIGHTS)):
            without = {f"{test}, ablated": list(map(ablated, models[label], heads))}
            scores.series |= self._evaluation(label, test, without).run(models, scores.seeds).series
        scores.tables["watched"] = watched_table(models, scores.seeds)

    def claims_from(self, scores: Scores) -> Claims:
        plain, rich = self._ends
        less_bursty = _label(self.bursts[0], self.item_classes[-1])
        fewer_classes = _label(self.bursts[-1], self.item_classes[0])

        def ablation_cost(test: str, label: str) -> ByUnit:
            return scores.last(test, label) - scores.last(f"{test}, ablated", label)

        for id, label, test, words in (
            ("learns_in_context", rich, _CONTEXT, "new classes"),
            ("learns_in_weights", plain, _WEIGHTS, "queries whose class is absent"),
        ):
            statement = f"With {label}, accuracy on {words} is above {_LEARNED}."
            yield positive(id, statement, scores.last(test, label) - _LEARNED)
        for id, better, worse, test, kind in (
            ("more_burstiness_favours_context", rich, less_bursty, _CONTEXT, "context"),
            ("more_classes_favours_context", rich, fewer_classes, _CONTEXT, "context"),
            ("less_of_both_favours_weights", plain, rich, _WEIGHTS, "weights"),
        ):
            if better != worse:
                statement = f"{better} gives more in-{kind} accuracy than {worse}.".capitalize()
                yield positive(id, statement, scores.last(test, better) - scores.last(test, worse))
        statement = f"With {rich}, a head comes to attend from the query to the right label."
        strength = induction_heads.strengths(scores)
        yield positive("induction_head_forms", statement, strength[:, -1] - strength[:, 0])
        statement = (
            "Ablating the induction heads costs more in-context accuracy than ablating the "
            f"same heads costs the model with {plain} in in-weights accuracy."
        )
        more = ablation_cost(_CONTEXT, rich) - ablation_cost(_WEIGHTS, plain)
        yield positive("ablation_costs_context", statement, more)

    def tables(self, scores: Scores) -> dict[str, Table]:
        n = self.task.points - 1
        summary = [
            mean_row(scores.last(test, label), condition=label, learner=test, n=n, metric=metric)
            for test, label, metric in scores.select(metric="accuracy").series
        ]
        by_step = defaultdict(list)
        for row in scores.tables["watched"].rows:
            by_step[row["watch"], row["model"], row["step"]].append(row["score"])
        course = [  # Near a sudden change the seeds are far from normal, so this gives their range.
            {"learner": test, "condition": label, "step": step}
            | {"mean": float(np.mean(seeds)), "low": min(seeds), "high": max(seeds)}
            for (test, label, step), seeds in by_step.items()
            if test in _TESTS
        ]
        caption = f"Accuracy at the query after training, by test. {interval_note(scores)}"
        return {
            "results": Table(summary),
            "summary": Table(summary, caption),
            "course": Table(course),
            "induction": induction_heads.strength_table(scores),
        }

    def figures(self, scores: Scores) -> Figures:
        caption = "In-context and in-weights accuracy over training. Bands span the seeds."
        yield Plot("emergence", caption, _LINES, "accuracy", "course", "step", "Step", False)
        caption = "The query's attention to the right label, less that to as many wrong ones."
        yield from induction_heads.figures(scores, caption)

    def headline(self, scores: Scores) -> Headline:
        return {(t, label): scores.last(t, label) for label in scores.conditions for t in _TESTS}

    def method(self, scores: Scores) -> Iterator[str]:
        yield from (
            f"In-context tests have a burst of {self.task.burst} for every model. New classes have "
            "means that training never saw. Changed labels permute those of the training classes.",
            "The in-weights test leaves the query's class out of the context.",
            "Induction heads are those with at least half the strength of the strongest, on "
            "prompts of their own. An ablated head attends evenly.",
        )
