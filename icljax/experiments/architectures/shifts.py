"""Prompts unlike those of training: "Probing In-Context Learning", 6.3 and appendix B."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from icljax.core import FieldError, Task, register
from icljax.core.limits import Positive
from icljax.evaluation import Claim, estimate
from icljax.evaluation.claims import undecided
from icljax.evaluation.errors import Errors, Scores, measure
from icljax.evaluation.predictors import untrained
from icljax.experiments.architectures.study import Study, Subjects
from icljax.experiments.experiment import Models, interval_note, models_table
from icljax.experiments.rows import RELATIVE, Y_LABEL, error_rows, lines, summary_row
from icljax.experiments.thresholds import LearningThresholds
from icljax.learners import Zero
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row
from icljax.reporting.names import readable
from icljax.runtime.limits import require_memory
from icljax.runtime.progress import tracked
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
# By kind of claim: the shift, whether the error is raw, and what the claim calls it.
_DOUBLINGS = {
    "raw": (_DOUBLED, True, "raw error"),
    "relative": (_DOUBLED, False, "relative error"),
    "renormalised": (_RENORMALISED, True, "error on renormalised outputs"),
}
# No learner can beat predicting zero at a query that is orthogonal to a linear task's examples.
_NO_INFORMATION = (OrthogonalQuery().label,)


@register("shifts")
class Shifts(Study):
    """Scores the models of `Architectures` under each shift that makes sense for their task.

    Attributes:
      margin: How much more than the best reference a robust model may lose, in relative error.
    """

    shifts: tuple[Shift, ...] = standard_shifts()
    margin: Positive = 0.05
    subjects: Subjects = Subjects()

    def check(self) -> None:
        super().check()
        self._check_subjects(self.subjects)
        for case, problem in self.cases.items():
            for label, task in self._conditions[0][case].items():
                if task.points >= 2 * problem.task.points:
                    raise FieldError(
                        "shifts", f"{label!r} is too long. These models hold twice the context."
                    )

    @functools.cached_property
    def _conditions(self) -> tuple[dict[str, dict[str, Task]], list[dict[str, str]]]:
        """The tasks to score by case and shift, and the pairs that were left out, with why."""
        tasks = {case: {_NONE: problem.task} for case, problem in self.cases.items()}
        skipped = []
        for case, problem in self.cases.items():
            for shift in self.shifts:
                try:
                    tasks[case][shift.label] = shift.apply(problem.task)
                except FieldError as error:
                    skipped.append({"problem": case, "shift": shift.label, "reason": error.problem})
        return tasks, skipped

    def preflight(self) -> None:
        rows = sum(task.points for tasks in self._conditions[0].values() for task in tasks.values())
        kept = 4 * self.seeds * self.test_prompts * rows * len(self._listed)
        require_memory(kept, "keeping the scores", "test_prompts")

    def _bars(self, errors: Mapping[str, Mapping[str, Errors]]) -> LearningThresholds:
        return self.bars({case: by_shift[_NONE] for case, by_shift in errors.items()})

    def claims(self, errors: Mapping[str, Mapping[str, Errors]]) -> Iterator[Claim]:
        """The paper's claims, from errors by case and shift."""
        yield from self._doubling(errors)
        yield from self._robustness(errors)

    def _doubling(self, errors: Mapping[str, Mapping[str, Errors]]) -> Iterator[Claim]:
        """Figure 4c and section 6.3, which show the transformer alone."""
        names = [design.name for design in self.architectures]
        names = [name for name in names if name == self.subjects.transformer] or names
        for case, problem in self.cases.items():
            for kind, (label, raw, words) in _DOUBLINGS.items():
                if isinstance(problem.task, Linear) or label not in errors[case]:
                    continue
                plain, doubled = errors[case][_NONE], errors[case][label]
                gains = [plain.late(n, raw=raw) - doubled.late(n, raw=raw) for n in names]
                statement = (
                    f"On {case}, doubling the inputs lowers the {words} of {', '.join(names)}."
                )
                effect = estimate(np.mean(gains, axis=0), "prompts")
                claim = Claim(f"doubling_helps_{case}_{kind}", statement, effect)
                yield self._bars(errors).gate(claim, names, [case])
                if case == self.subjects.kernel and kind == "relative":
                    calmer = np.mean([plain.rises(n) - doubled.rises(n) for n in names], axis=0)
                    statement = f"On {case}, the error curve fluctuates less with doubled inputs."
                    effect = estimate(calmer, "groups of prompts")
                    claim = Claim(f"doubling_steadies_{case}", statement, effect)
                    yield self._bars(errors).gate(claim, names, [case])

    def _robustness(self, errors: Mapping[str, Mapping[str, Errors]]) -> Iterator[Claim]:
        """Section 3.6 and Figures 8 to 11. The paper states no finding, so the wording is ours."""
        own, bars = self.subjects, self._bars(errors)
        mild = [
            s.label for s in self.shifts if isinstance(s, LabelNoise | InputNoise | LongerContext)
        ]

        def rise(name: str, case: str, label: str) -> Scores:
            return errors[case][label].half(1).late(name) - errors[case][_NONE].half(1).late(name)

        rules = {
            case: by_shift[_NONE].half(0).best(self.cases[case].task.references)
            for case, by_shift in errors.items()
        }
        longer = [shift.label for shift in self.shifts if isinstance(shift, LongerContext)]
        for design in self.architectures:
            name = design.name
            for label in mild:
                if cases := [case for case in errors if label in errors[case]]:
                    excess = [rise(name, c, label) - rise(rules[c], c, label) for c in cases]
                    statement = (
                        f"Under {label}, the late error of {name}, averaged over the tasks, rises "
                        f"by under {self.margin:g} more than that of the best reference."
                    )
                    effect = estimate(self.margin - np.mean(excess, axis=0), "prompts")
                    claim = Claim(f"{name}_withstands_{label.replace(' ', '_')}", statement, effect)
                    if design.learned_positions and label in longer:
                        yield undecided(claim, "it reads positions that were never trained")
                    else:
                        yield bars.gate(claim, [name], cases)
            for case in [own.linear] + [own.dynamics_independent] * (name == own.mamba):
                gains = {
                    label: found.late("zero") - found.late(name)
                    for label, found in errors.get(case, {}).items()
                    if label not in (_NONE, _RENORMALISED, *mild, *_NO_INFORMATION)
                }
                if gains:
                    worst = min(gains, key=lambda label: gains[label][:, ::2].mean())
                    statement = (
                        f"On {case}, {name} beats predicting zero under every shift. Its worst "
                        f"is {worst}."
                    )
                    effect = estimate(gains[worst][:, 1::2], "prompts")
                    claim = Claim(f"{name}_survives_shifts_on_{case}", statement, effect)
                    yield bars.gate(claim, [name], [case])

    def _renormalised(self, plain: Task, doubled: Task) -> Task:
        """Doubled inputs, with the outputs scaled back to their mean square in training."""
        before, after = (
            measure([{"zero": untrained(Zero(task=task))}], task, 4096, "validation")
            .raw["zero"]
            .mean()
            for task in (plain, doubled)
        )
        return ScaleFunction(factor=float(np.clip(np.sqrt(before / after), 1e-6, 1e6))).apply(
            doubled
        )

    def findings(self, models: Models) -> Findings:
        tasks, skipped = self._conditions
        tasks = {case: dict(by_shift) for case, by_shift in tasks.items()}
        for case, by_shift in tasks.items():
            if _DOUBLED in by_shift and not isinstance(self.cases[case].task, Linear):
                by_shift[_RENORMALISED] = self._renormalised(by_shift[_NONE], by_shift[_DOUBLED])
        errors: dict[str, dict[str, Errors]] = {case: {} for case in tasks}
        learners = {case: self.learners(models, case) for case in tasks}
        shifted = [(case, *pair) for case, by_shift in tasks.items() for pair in by_shift.items()]
        for case, label, task in tracked("scoring", "shift", shifted):
            errors[case][label] = measure(learners[case], task, self.test_prompts)
        note = interval_note(self.seeds, self.test_prompts, "prompts")
        results: list[Row] = []
        summary, late, plots = [], [], []
        for i, (case, problem) in enumerate(self.cases.items()):
            for label, found in errors[case].items():
                labels = {"problem": case, "shift": label}
                results += error_rows(found, label, problem=case)
                means = {name: float(found.late(name).mean()) for name in self.names}
                summary.append(
                    labels | means | {"raw_zero": float(found.late("zero", raw=True).mean())}
                )
                late += [
                    summary_row(found.late(name), learner=name, **labels) for name in found.raw
                ]
            caption = f"{readable(case)} under each shift. Bands are {note}"
            drawn, where = lines(self.names, problem.task.references), RELATIVE | {"problem": case}
            plots.append(Plot(f"problem{i}", caption, drawn, Y_LABEL, where=where))
        caption = "Late relative error, then the raw error of predicting zero."
        tables = {
            "results": Table(results),
            "late": Table(late),
            "summary": Table(summary, caption),
            **(
                {"skipped": Table(skipped, "Shifts that make no sense for a task.")}
                if skipped
                else {}
            ),
            "learning": self._bars(errors).table(),
            "models": models_table(models),
        }
        method = [
            *self.method(),
            "No learner is told of the shift: references keep the prior and penalty of training.",
            "A model's worst shift and the best reference are picked on half of the prompts, and "
            "measured on the rest. The orthogonal query is left out, since no learner can beat "
            "zero there.",
            "Past the trained context, a model with learned positions reads untrained ones.",
        ]
        headline = {
            (name, f"{case}, {label}"): found.late(name)
            for case, by_shift in errors.items()
            for label, found in by_shift.items()
            for name in self.names
        }
        return Findings(
            "Shifted prompts", method, list(self.claims(errors)), tables, plots, headline
        )
