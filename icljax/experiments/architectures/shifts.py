"""Prompts unlike those of training: "Probing In-Context Learning", 6.3 and appendix B."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from icljax.core import FieldError, Task, register
from icljax.evaluation import Claim, estimate
from icljax.evaluation.errors import Errors, measure
from icljax.experiments.architectures.study import Study
from icljax.experiments.experiment import Models, interval_note, models_table
from icljax.experiments.rows import RELATIVE, Y_LABEL, error_rows, lines, summary_row
from icljax.experiments.thresholds import LearningThresholds
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row
from icljax.reporting.names import readable
from icljax.runtime.hosts import progress_bar
from icljax.runtime.limits import require_memory
from icljax.tasks import Linear, ScaleInputs, Shift, standard_shifts

_NONE, _DOUBLED = "no shift", ScaleInputs(factor=2).label


@register("shifts")
class Shifts(Study):
    """Scores the models of `Architectures` under each shift that makes sense for their task."""

    shifts: tuple[Shift, ...] = standard_shifts()

    def check(self) -> None:
        super().check()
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
        """Whether doubled inputs help on each nonlinear task, from errors by case and shift."""
        names, bars = [design.name for design in self.architectures], self._bars(errors)
        for case, problem in self.cases.items():
            if isinstance(problem.task, Linear) or _DOUBLED not in errors[case]:
                continue
            plain, doubled = errors[case][_NONE], errors[case][_DOUBLED]
            for kind, raw in (("raw", True), ("relative", False)):
                gains = [plain.late(n, raw=raw) - doubled.late(n, raw=raw) for n in names]
                statement = (
                    f"On {case}, doubling the inputs lowers the architectures' mean {kind} error."
                )
                effect = estimate(np.mean(gains, axis=0), "prompts")
                yield bars.gate(
                    Claim(f"doubling_helps_{case}_{kind}", statement, effect), names, [case]
                )

    def findings(self, models: Models) -> Findings:
        tasks, skipped = self._conditions
        errors: dict[str, dict[str, Errors]] = {case: {} for case in tasks}
        with progress_bar("scoring", "shift", total=sum(map(len, tasks.values()))) as bar:
            for case, by_shift in tasks.items():
                learners = self.learners(models, case)
                for label, task in by_shift.items():
                    errors[case][label] = measure(learners, task, self.test_prompts)
                    bar.update()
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
