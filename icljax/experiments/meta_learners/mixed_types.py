"""Does ICL on mixed types select an algorithm? Wu et al. 2025, section 4.3."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from icljax.core import FieldError, Range, Task, kind_of, register
from icljax.core.limits import SampleSize
from icljax.evaluation import ByUnit, Scores, positive, reaches
from icljax.evaluation.agreements import same_class_as
from icljax.evaluation.intervals import interval_of
from icljax.evaluation.predictors import Fitted, untrained
from icljax.experiments.meta_learners.classifier_study import ClassifierStudy, label
from icljax.experiments.study import Claims, Evaluation, Figures, FromModels, Headline
from icljax.learners import Selector
from icljax.reporting import Models, Plot, Table, interval_note, mean_row
from icljax.runs import ModelSpec
from icljax.tasks import InputDeviation, Radial
from icljax.tasks.wrappers import resized


def _spread(factor: float) -> str:
    """The condition whose inputs have this many times the deviation of training."""
    return f"input deviation × {factor}"


@register("mixed_types")
class MixedTypes(ClassifierStudy):
    """Learners trained on the mixture, beside each type's specialist and the algorithm selector.

    Attributes:
      unseen: A type that no learner trains on. It takes the mixture's sizes.
      deviations: Factors on the deviation of the mixture's inputs, starting from 1.
      shift_prompts: Test prompts at each of them.
    """

    title = "Transformers and meta-learners on mixed types of task"
    main_patterns = ("icl_is_as_good_*", "icl_is_not_selection_*")

    unseen: Task = Radial()
    deviations: tuple[Annotated[float, Range(1e-3, 1e3)], ...] = (1.0, 2.0, 3.0, 4.0, 5.0)
    shift_prompts: SampleSize = 256

    def check(self) -> None:
        super().check()
        if not self.unseen.target.categorical or kind_of(type(self.unseen)) in self.types:
            raise FieldError("unseen.kind", "must be a classification task outside the mixture.")
        if self.deviations[0] != 1 or len(set(self.deviations)) < max(2, len(self.deviations)):
            raise FieldError("deviations", "must be 1 and then others, as in (1, 2, 5).")
        try:
            self._shifted(max(self.deviations))
        except FieldError as error:
            raise FieldError("deviations", error.problem) from None

    def _shifted(self, factor: float) -> Task:
        return InputDeviation(factor=factor).apply(self.task).inner

    def models(self) -> dict[str, ModelSpec]:
        return {name: self.spec(name, self.task) for name in self.learners} | {
            f"{named} on {kind}": self.spec(named, task)
            for kind, task in self.types.items()
            if (named := self.named(kind))
        }

    @property
    def _kinds(self) -> list[str]:
        """The mixture's types, and then the unseen one."""
        return [*self.types, kind_of(type(self.unseen))]

    def _trained_selector(self, models: Models) -> list[Fitted]:
        by_type = [seeds for name, seeds in models.items() if name not in self.learners]
        selector = Selector(task=self.task, learners=tuple(seeds[0].learner for seeds in by_type))
        by_seed = zip(*by_type, strict=True)
        return [(selector, tuple(m.params for m in specialists)) for specialists in by_seed]

    def _told(self, task: Task, models: Models) -> Fitted:
        """One program serves every deviation, which is only the Bayes rule's parameters."""
        return self.bayes(self.task)["bayes"], untrained(self.bayes(task)["bayes"])[1]

    def evaluations(self) -> Iterator[Evaluation]:
        mixture, selector = self.task, {"selector": Selector(task=self.task)}
        trained: dict[str, Any] = {name: name for name in self.learners}
        for kind, task in self.types.items():
            specialist = {"specialist": f"{named} on {kind}"} if (named := self.named(kind)) else {}
            entries = trained | specialist | selector | self.bayes(mixture)
            yield self.evaluation(kind, task, entries, ("icl", "specialist") if named else ())
        entries = trained | selector
        if any(map(self.named, self.types)):  # It is slow, and no claim needs it on seen types.
            entries["trained_selector"] = FromModels(self._trained_selector)
        classes = mixture.target.outputs
        unseen = resized(self.unseen, dim=mixture.dim, points=mixture.points, classes=classes)
        yield self.evaluation(self._kinds[-1], unseen, entries | self.bayes(unseen))
        for factor in self.deviations:
            task = self._shifted(factor)
            told = {name: FromModels(self._told, task) for name in self.bayes(task)}
            shifted = self.evaluation(_spread(factor), task, entries | told)
            fewer = shifted.condition.replace(count=self.shift_prompts)
            yield shifted._replace(condition=fewer, metrics=same_class_as(()))

    def observe(self, models: Models, scores: Scores) -> None:
        shown = ("icl", "specialist", "selector", "bayes")
        self.draw(models, scores, dict.fromkeys(self._kinds, shown))

    def claims_from(self, scores: Scores) -> Claims:
        by_kind = {kind: scores.select(condition=kind) for kind in self.types}
        for kind, one in by_kind.items():
            where = f"On {label(kind)} tasks, ICL"
            if self.named(kind):
                statement = f"{where} is as accurate as the specialist."
                lead = self.lead(one, "icl", "specialist")
                yield self.as_good(f"icl_is_as_good_{kind}", statement, lead)
                statement = f"{where} and the specialist decide alike."
                yield self.decide_alike(f"icl_is_like_{kind}", statement, one, "specialist")
            if "bayes" in one.predictors:
                statement = f"{where} is as accurate as the mixture's Bayes rule."
                lead = self.lead(one, "icl", "bayes")
                yield self.as_good(f"icl_is_optimal_{kind}", statement, lead)
        named = {kind: one for kind, one in by_kind.items() if self.named(kind)}
        for rival in list(self.learners)[1:] if named else ():
            behind = {kind: self.lead(one, "specialist", rival) for kind, one in named.items()}
            worst = max(behind, key=lambda kind: behind[kind][:, ::2].mean())
            statement = (
                f"Trained on the mixture, {label(rival)} trails some specialist by over "
                f"{self.margin:g}; its worst type is {label(worst)}."
            )
            yield positive(f"{rival}_falls_short", statement, behind[worst][:, 1::2] - self.margin)
        yield from self._on_transfer(scores)

    def _on_transfer(self, scores: Scores) -> Claims:
        """Sections 4.3.1 and 4.3.2: what each learner makes of prompts unlike its training's."""
        unseen = scores.select(condition=self._kinds[-1])
        margin, far = self.margin, self.deviations[-1]
        span = f"from {self.sizes[0]} examples to {self.sizes[-1]}"
        over, under = f"by over {margin:g}", f"under {margin:g}"

        def gained(name: str) -> ByUnit:
            return unseen.last(name) - unseen.of(name)[..., 0]

        def lost(name: str) -> ByUnit:
            ends = (scores.select(condition=_spread(factor)) for factor in (1.0, far))
            return np.subtract(*(self.agreeing(end, name) for end in ends))

        for rival in list(self.learners)[1:]:
            statement = (
                f"{label(rival)} cannot learn the unseen type at all: {span} it gains {under}."
            )
            yield positive(f"{rival}_cannot_learn_unseen_type", statement, margin - gained(rival))
        if "bayes" in unseen.predictors:
            statement = f"On the unseen type, ICL is not optimal: it trails the Bayes rule {over}."
            behind = self.lead(unseen, "bayes", "icl")
            yield positive("icl_is_not_optimal_unseen_type", statement, behind - margin)
        if (selector := "trained_selector") in unseen.predictors:
            opening, id = "ICL is not algorithm selection:", "icl_is_not_selection"
            statement = f"{opening} on the unseen type it beats the trained selector {over}."
            lead = interval_of(self.lead(unseen, "icl", selector))
            yield reaches(f"{id}_unseen_type", statement, lead, margin)
            statement = f"{opening} the shift costs it more than the trained selector, {over}."
            more = interval_of(lost("icl") - lost(selector))
            yield reaches(f"{id}_shift", statement, more, margin)
        for id, opening, verb, change in (
            ("unseen_type", f"On the unseen type, {span},", "gains", gained),
            ("shift", f"At {far:g} times the input deviation,", "loses", lost),
        ):
            yield positive(f"icl_{id}", f"{opening} ICL {verb} accuracy.", change("icl"))
            for name in unseen.select(["selector", selector]).predictors:
                statement = f"{opening} the {label(name)} {verb} {under}."
                yield positive(f"{name}_{id}", statement, margin - change(name))

    def tables(self, scores: Scores) -> dict[str, Table]:
        shifted = {factor: scores.select(condition=_spread(factor)) for factor in self.deviations}
        rows = []
        for name, factor in itertools.product(shifted[1].predictors, shifted):
            labels = {"learner": name, "condition": "shifted inputs", "deviation": factor}
            rows.append(mean_row(self.agreeing(shifted[factor], name), **labels))
        return super().tables(scores.select(condition=self._kinds)) | {"shift": Table(rows)}

    def figures(self, scores: Scores) -> Figures:
        yield from super().figures(scores)
        shifted = scores.select(condition=_spread(1.0))
        note = interval_note(shifted)
        caption = f"Accuracy on the mixture as its inputs spread. Bands are {note}"
        axes = ("Accuracy", "shift", "deviation", "Input deviation, against that in training")
        yield Plot("shift", caption, self.lines(shifted), *axes, log_y=False)

    def headline(self, scores: Scores) -> Headline:
        return super().headline(scores.select(condition=self._kinds))

    def method(self, scores: Scores) -> Iterator[str]:
        yield from super().method(scores)
        yield from (
            "A specialist is the type's named learner, trained on that type alone. The selector "
            "takes whichever of the three fixed forms makes the fewest leave-one-out errors, and "
            "the trained selector does the same with the specialists.",
            "On the mixture's types, the Bayes rule is not told the type. On the unseen type and "
            "under the shift it is told of the change, so it shows what is possible.",
            "A rival's worst type is picked on half of the prompts, and measured on the rest.",
        )
