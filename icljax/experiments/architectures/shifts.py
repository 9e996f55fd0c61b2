"""Prompts unlike those of training: "Probing In-Context Learning", 6.3 and appendix B."""

import functools
from collections.abc import Iterator

import numpy as np

from icljax.core import FieldError, Task, register
from icljax.core.limits import Positive
from icljax.evaluation import ByUnit, Prompts, Scores, Thresholds, positive, undecided
from icljax.evaluation.errors import RELATIVE, SQUARED, best, errors, halved, rises
from icljax.experiments.architectures.study import ArchitectureStudy, Subjects
from icljax.experiments.study import Claims, Evaluation, Figures, squared_errors
from icljax.reporting import Models, Table, interval_note, mean_row, result_rows
from icljax.reporting.names import readable
from icljax.tasks import (
    InputNoise,
    LabelNoise,
    Linear,
    LongerContext,
    OrthogonalQuery,
    ScaleFunction,
    ScaleInputs,
    Shift,
    standard_shifts,
)

_NONE, _DOUBLED = "no shift", ScaleInputs(factor=2).label
_RENORMALISED = f"{_DOUBLED}, renormalised"
# By kind of claim: the shift, the metric, and what the claim calls it.
_DOUBLINGS = {
    "raw": (_DOUBLED, SQUARED, "raw error"),
    "relative": (_DOUBLED, RELATIVE, "relative error"),
    "renormalised": (_RENORMALISED, SQUARED, "error on renormalised outputs"),
}
# No learner can beat predicting zero at a query that is orthogonal to a linear task's examples.
_NO_INFORMATION = (OrthogonalQuery().label,)


def _label(case: str, shift: str) -> str:
    """The condition's name in the scores."""
    return case if shift == _NONE else f"{case}, {shift}"


def _mean_square(task: Task) -> float:
    zero = squared_errors("", Prompts(task=task, count=4096), {})._replace(split="validation")
    return zero.run({}, seeds=[0]).of("zero").mean()


@register("shifts")
class Shifts(ArchitectureStudy):
    """Scores the models of `Architectures` under each shift that makes sense for their task.

    Attributes:
      margin: How much more than the best reference a robust model may lose, in relative error.
    """

    title = "Shifted prompts"
    main_patterns = ("doubling_helps_dynamics_independent_*",)
    claim_fields = ("margin", "subjects")

    shifts: tuple[Shift, ...] = standard_shifts()
    margin: Positive = 0.05
    subjects: Subjects = Subjects()

    def check(self) -> None:
        super().check()
        self.subjects.require_among(self._listed, list(self.cases))
        for (case, shift), task in self._conditions[0].items():
            if task.points >= 2 * self.cases[case].task.points:
                problem = f"{shift!r} is too long. These models hold twice the context."
                raise FieldError("shifts", problem)

    @functools.cached_property
    def _conditions(self) -> tuple[dict[tuple[str, str], Task], list[dict[str, str]]]:
        """The tasks to score by case and shift, and the pairs that were left out, with why."""
        tasks, skipped = {}, []
        for case, problem in self.cases.items():
            tasks[case, _NONE] = problem.task
            for shift in self.shifts:
                try:
                    tasks[case, shift.label] = shift.apply(problem.task)
                except FieldError as error:
                    skipped.append({"problem": case, "shift": shift.label, "reason": error.problem})
        return tasks, skipped

    def evaluations(self) -> Iterator[Evaluation]:
        for (case, shift), task in self._conditions[0].items():
            yield self.evaluation(_label(case, shift), case, task)

    def observe(self, models: Models, scores: Scores) -> None:
        """Scores doubled inputs again, with the outputs scaled back to their size in training."""
        for (case, shift), doubled in self._conditions[0].items():
            if shift == _DOUBLED and not isinstance(plain := self.cases[case].task, Linear):
                factor = np.sqrt(_mean_square(plain) / _mean_square(doubled))
                task = ScaleFunction(factor=float(factor.clip(1e-6, 1e6))).apply(doubled)
                evaluation = self.evaluation(_label(case, _RENORMALISED), case, task)
                scores.series |= evaluation.run(models, scores.seeds).series

    def _scored(self, test: Scores, case: str) -> dict[str, str]:
        """By shift, the labels of a case's conditions."""
        shifts = [_NONE, *(shift.label for shift in self.shifts), _RENORMALISED]
        return {s: _label(case, s) for s in shifts if _label(case, s) in test.conditions}

    def claims_from(self, scores: Scores) -> Claims:
        test = errors(scores)
        yield from self._doubling(test, self.thresholds(test))
        yield from self._robustness(test, self.thresholds(test))

    def _doubling(self, test: Scores, thresholds: Thresholds) -> Claims:
        """Figure 4c and section 6.3, which show the transformer alone."""
        names = [design.name for design in self.architectures]
        names = [name for name in names if name == self.subjects.transformer] or names
        listed = ", ".join(names)
        for case, problem in self.cases.items():
            for kind, (shift, metric, words) in _DOUBLINGS.items():
                doubled = _label(case, shift)
                if isinstance(problem.task, Linear) or doubled not in test.conditions:
                    continue
                gains = [test.late(n, case, metric) - test.late(n, doubled, metric) for n in names]
                statement = f"On {case}, doubling the inputs lowers the {words} of {listed}."
                claim = positive(f"doubling_helps_{case}_{kind}", statement, np.mean(gains, axis=0))
                yield thresholds.gate(claim, names, [case])
                if case == self.subjects.kernel and kind == "relative":
                    falls = [rises(test, n, case) - rises(test, n, doubled) for n in names]
                    statement = f"On {case}, the error curve fluctuates less with doubled inputs."
                    id, less = f"doubling_steadies_{case}", np.mean(falls, axis=0)
                    claim = positive(id, statement, less, "groups of prompts")
                    yield thresholds.gate(claim, names, [case])

    def _robustness(self, test: Scores, thresholds: Thresholds) -> Claims:
        """Section 3.6 and Figures 8 to 11. The paper states no finding, so the wording is ours."""
        roles, mild = self.subjects, LabelNoise | InputNoise | LongerContext
        mild_shifts = {shift.label: shift for shift in self.shifts if isinstance(shift, mild)}
        choosing, measuring = errors(halved(test, 0)), errors(halved(test, 1))
        rules = {c: best(choosing, p.task.references, c) for c, p in self.cases.items()}

        def rise(name: str, case: str, shift: str) -> ByUnit:
            return measuring.late(name, _label(case, shift)) - measuring.late(name, case)

        for design in self.architectures:
            name = design.name
            for label, shift in mild_shifts.items():
                if cases := [case for case in self.cases if label in self._scored(test, case)]:
                    excess = [rise(name, c, label) - rise(rules[c], c, label) for c in cases]
                    statement = (
                        f"Under {label}, the late error of {name}, averaged over the tasks, rises "
                        f"by under {self.margin:g} more than that of the best reference."
                    )
                    id = f"{name}_withstands_{label.replace(' ', '_')}"
                    claim = positive(id, statement, self.margin - np.mean(excess, axis=0))
                    if design.learned_positions and isinstance(shift, LongerContext):
                        yield undecided(claim, "it reads positions that were never trained")
                    else:
                        yield thresholds.gate(claim, [name], cases)
            for case in [roles.linear] + [roles.dynamics_independent] * (name == roles.mamba):
                if gains := {
                    shift: test.late("zero", label) - test.late(name, label)
                    for shift, label in self._scored(test, case).items()
                    if shift not in (_NONE, _RENORMALISED, *mild_shifts, *_NO_INFORMATION)
                }:
                    worst = min(gains, key=lambda shift: gains[shift][:, ::2].mean())
                    statement = f"On {case}, {name} beats predicting zero under every shift."
                    id, gain = f"{name}_survives_shifts_on_{case}", gains[worst][:, 1::2]
                    claim = positive(id, f"{statement} Its worst is {worst}.", gain)
                    yield thresholds.gate(claim, [name], [case])

    def tables(self, scores: Scores) -> dict[str, Table]:
        test, names, skipped = errors(scores), self.names(scores), self._conditions[1]
        results, summary, late = [], [], []
        for case in self.cases:
            for shift, label in self._scored(test, case).items():
                one, at = test.select(condition=label), {"problem": case, "shift": shift}
                results += result_rows(one, condition=shift, problem=case)
                means = {name: float(one.late(name).mean()) for name in names}
                means["raw_zero"] = float(one.late("zero", label, SQUARED).mean())
                summary.append(at | means)
                late += [mean_row(one.late(name), learner=name, **at) for name in one.predictors]
        caption = "Late relative error, then the raw error of predicting zero."
        return {
            "results": Table(results),
            "late": Table(late),
            "summary": Table(summary, caption),
            "learning": self.thresholds(test).table(names),
            "skipped": Table(skipped, "Shifts that make no sense for a task."),
        }

    def figures(self, scores: Scores) -> Figures:
        for i, (case, problem) in enumerate(self.cases.items()):
            caption = f"{readable(case)} under each shift. Bands are {interval_note(scores)}"
            yield self.curves(scores, f"problem{i}", caption, problem.task, problem=case)

    def method(self, scores: Scores) -> Iterator[str]:
        yield from super().method(scores)
        yield "No learner is told of the shift: references keep the prior and penalty of training."
        yield (
            "A model's worst shift and the best reference are picked on half of the prompts, and "
            "measured on the rest. The orthogonal query is left out, since no learner can beat "
            "zero there."
        )
        yield "Past the trained context, a model with learned positions reads untrained ones."
