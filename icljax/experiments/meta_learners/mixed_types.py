"""Does ICL on mixed types select an algorithm? Wu et al. 2025, section 4.3."""

import functools
from collections.abc import Iterator, Mapping
from typing import Annotated

import numpy as np

from icljax.core import FieldError, Range, Task, kind_of, register
from icljax.core.limits import SampleSize
from icljax.evaluation import Claim, Match, estimate
from icljax.evaluation.agreements import Agreement
from icljax.evaluation.predictors import Fitted, untrained
from icljax.experiments.experiment import Models, interval_note
from icljax.experiments.meta_learners.classifier_study import (
    ClassifierStudy,
    Scores,
    bayes,
    fitted,
    label,
)
from icljax.learners import Selector
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row, interval_columns
from icljax.runs import ModelSpec
from icljax.runtime.progress import tracked
from icljax.tasks import InputDeviation, Radial
from icljax.tasks.wrappers import resized


@register("mixed_types")
class MixedTypes(ClassifierStudy):
    """Learners trained on the mixture, beside each type's specialist and the algorithm selector.

    Attributes:
      unseen: A type that no learner trains on. It takes the mixture's sizes.
      deviations: Factors on the deviation of the mixture's inputs, starting from 1.
      shift_prompts: Test prompts at each of them.
    """

    unseen: Task = Radial()
    deviations: tuple[Annotated[float, Range(1e-3, 1e3)], ...] = (1.0, 2.0, 3.0, 4.0, 5.0)
    shift_prompts: SampleSize = 256

    def check(self) -> None:
        super().check()
        if not self.unseen.categorical or kind_of(type(self.unseen)) in self.types:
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

    def _entrants(
        self, models: Models, others: Mapping[str, Fitted], kind: str, seed: int
    ) -> dict[str, Fitted]:
        entrants = {name: fitted(models, name, seed) for name in self.learners}
        if named := self.named(kind):
            entrants["specialist"] = fitted(models, f"{named} on {kind}", seed)
        entrants["selector"] = untrained(Selector(task=self.task))
        specialists = [fitted(models, name, seed) for name in models if name not in self.learners]
        if specialists and kind not in self.types:  # It is slow, and no claim needs it elsewhere.
            learners, params = zip(*specialists, strict=True)
            entrants["trained_selector"] = Selector(task=self.task, learners=learners), params
        return entrants | dict(others)

    def findings(self, models: Models) -> Findings:
        task, optimal = self.task, bayes(self.task, self.particles)
        unseen = resized(self.unseen, dim=task.dim, points=task.points, classes=task.outputs)
        found: dict[str, Agreement] = {}
        boundaries: list[Row] = []
        types = self.types | {kind_of(type(unseen)): unseen}
        for kind, tested in tracked("scoring", "type", types.items()):
            rule = optimal if kind in self.types else bayes(unseen, self.particles)
            entrants = functools.partial(self._entrants, models, rule, kind)
            twins = ("icl", "specialist") if self.named(kind) else ()
            found[kind] = self.measure(entrants, tested, twins=twins)
            shown = ("icl", "specialist", "selector", "bayes")
            drawn = {name: own for name, own in entrants(0).items() if name in shown}
            boundaries += self.boundaries(drawn, kind, tested)

        shifted = {}
        for factor in tracked("scoring shifted inputs", "shift", self.deviations):
            tested = self._shifted(factor)
            # The same program serves every deviation, which is only the rule's parameters.
            told = bayes(tested, self.particles)
            rule = {name: (optimal[name][0], own) for name, (_, own) in told.items()}
            entrants = functools.partial(self._entrants, models, rule, "")
            shifted[factor] = self.measure(entrants, tested, self.shift_prompts)
        names = shifted[1].names[:-1]
        rows = [
            {"learner": name, "condition": "shifted inputs", "deviation": factor}
            | interval_columns(estimate(self.agreeing(scores, name), "prompts"))
            for name in names
            for factor, scores in shifted.items()
        ]
        note = interval_note(self.seeds, self.shift_prompts, "prompts")
        caption = f"Accuracy on the mixture as its inputs spread. Bands are {note}"
        x_label = "Input deviation, against that in training"
        shift = Plot("shift", caption, self.lines(names), "Accuracy", "shift", "deviation", x_label)
        method = [
            *self.method(),
            *self._fairness(models),
            "A specialist is the type's named learner, trained on that type alone. The selector "
            "takes whichever of the three fixed forms makes the fewest leave-one-out errors, and "
            "the trained selector does the same with the specialists.",
            "On the mixture's types, the Bayes rule is not told the type. On the unseen type and "
            "under the shift it is told of the change, so it shows what is possible.",
            "A rival's worst type is picked on half of the prompts, and measured on the rest.",
        ]
        return Findings(
            "Transformers and meta-learners on mixed types of task",
            method,
            [*self.claims(found), *self.transfer_claims(found[kind_of(type(unseen))], shifted)],
            self.tables(found, boundaries, models) | {"shift": Table(rows)},
            [*self.plots(found), shift._replace(log_y=False)],
            self._headline(found),
        )

    def claims(self, found: Mapping[str, Agreement]) -> Iterator[Claim | Match]:
        """The claims about the mixture's own types."""
        contested = [kind for kind in self.types if self.named(kind)]
        for kind in self.types:
            scores, where = found[kind], f"On {label(kind)} tasks, ICL"
            if kind in contested:
                statement = f"{where} is as accurate as the specialist, no more and no less."
                yield self.equal(f"icl_matches_{kind}", statement, scores, "icl", "specialist")
                statement = f"{where} makes the same decisions as the specialist."
                yield self.one_algorithm(f"icl_is_{kind}", statement, scores, "specialist")
            if "bayes" in scores.names:
                statement = f"{where} is as accurate as the mixture's Bayes rule."
                yield self.equal(f"icl_is_optimal_{kind}", statement, scores, "icl", "bayes")
        for rival in list(self.learners)[1:] if contested else ():
            behind = [
                self.agreeing(found[kind], "specialist") - self.agreeing(found[kind], rival)
                for kind in contested
            ]
            worst = int(np.argmax([gap[:, ::2].mean() for gap in behind]))
            yield Claim(
                f"{rival}_falls_short",
                f"Trained on the mixture, {label(rival)} trails some specialist by over "
                f"{self.margin:g}; its worst type is {label(contested[worst])}.",
                estimate(behind[worst][:, 1::2] - self.margin, "prompts"),
            )

    def transfer_claims(
        self, unseen: Agreement, shifted: Mapping[float, Agreement]
    ) -> Iterator[Claim]:
        """ICL changes with context on the unseen type and with the shift; a selector does not."""
        yield from self._against_selection(unseen, shifted)
        span, far = f"from {self.sizes[0]} examples to {self.sizes[-1]}", self.deviations[-1]
        for name in ("icl", "selector", "trained_selector"):
            if name not in unseen.names:
                continue
            gain = unseen.accuracy(name)[..., -1] - unseen.accuracy(name)[..., 0]
            loss = self.agreeing(shifted[1], name) - self.agreeing(shifted[far], name)
            changes = {
                "unseen_type": (f"On the unseen type, {span}, {{}} gains", gain),
                "shift": (f"At {far:g} times the input deviation, {{}} loses", loss),
            }
            for id, (opening, change) in changes.items():
                statement, effect = opening.format("ICL") + " accuracy.", change
                if name != "icl":
                    statement = opening.format(f"the {label(name)}") + f" under {self.margin:g}."
                    effect = self.margin - change
                yield Claim(f"{name}_{id}", statement, estimate(effect, "prompts"))

    def _against_selection(
        self, unseen: Agreement, shifted: Mapping[float, Agreement]
    ) -> Iterator[Claim]:
        """Sections 4.3.1 and 4.3.2: what each learner makes of prompts unlike its training's."""

        def beyond_margin(id: str, statement: str, effect: Scores) -> Claim:
            return Claim(id, statement, estimate(effect - self.margin, "prompts"))

        def lost(name: str) -> Scores:
            near, far = (self.agreeing(shifted[f], name) for f in (1, self.deviations[-1]))
            return near - far

        icl, over = self.agreeing(unseen, "icl"), f"by over {self.margin:g}"
        for rival in [name for name in list(self.learners)[1:] if name in unseen.names]:
            gain = unseen.accuracy(rival)[..., -1] - unseen.accuracy(rival)[..., 0]
            statement = (
                f"{label(rival)} cannot learn the unseen type at all: from {self.sizes[0]} "
                f"examples to {self.sizes[-1]} it gains under {self.margin:g}."
            )
            effect = estimate(self.margin - gain, "prompts")
            yield Claim(f"{rival}_cannot_learn_unseen_type", statement, effect)
        if "bayes" in unseen.names:
            statement = f"On the unseen type, ICL is not optimal: it trails the Bayes rule {over}."
            behind = self.agreeing(unseen, "bayes") - icl
            yield beyond_margin("icl_is_not_optimal_unseen_type", statement, behind)
        if (selector := "trained_selector") in unseen.names:
            opening = "ICL is not algorithm selection:"
            statement = f"{opening} on the unseen type it beats the trained selector {over}."
            ahead = icl - self.agreeing(unseen, selector)
            yield beyond_margin("icl_is_not_selection_unseen_type", statement, ahead)
            statement = f"{opening} the shift costs it more than the trained selector, {over}."
            more = lost("icl") - lost(selector)
            yield beyond_margin("icl_is_not_selection_shift", statement, more)
