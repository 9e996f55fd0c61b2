"""Which tasks are worth training on?"""

from typing import Annotated

from icljax.core import FieldError, InputError, Node, Range, Task, kind_of, register
from icljax.evaluation import audit
from icljax.experiments.experiment import Experiment
from icljax.reporting import Findings, Models, Table
from icljax.runs import ModelSpec


class Subject(Node):
    """A task, and what the report calls it."""

    name: str
    task: Task


@register("audit")
class Audits(Experiment):
    """Checks tasks for faults, with no training.

    Attributes:
      task: If set, only this is audited, and not the `subjects`.
    """

    subjects: tuple[Subject, ...]
    task: Task | None = None
    prompts: Annotated[int, Range(32, 2**20)] = 1024

    def models(self) -> dict[str, ModelSpec]:
        return {}

    def findings(self, models: Models) -> Findings:
        chosen = self.task and [Subject(name=kind_of(type(self.task)), task=self.task)]
        results, summary = [], []
        for subject in chosen or self.subjects:
            try:
                found = [audit(subject.task, self.prompts, seed) for seed in range(self.seeds)]
            except InputError as error:
                raise FieldError("", f"{subject.name}: {error}") from None
            flags = dict.fromkeys(flag for each in found for flag in each.flags)
            summary.append({"task": subject.name, "flags": ", ".join(flags) or "none"})
            results += [
                {"learner": "", "condition": subject.name, "n": subject.task.points - 1}
                | {"metric": check.name, "mean": check.value, "low": "", "high": "", "seed": seed}
                | {"flagged": check.flagged, "meaning": check.meaning}
                for seed, each in enumerate(found)
                for check in each.checks
            ]
        shown = ("condition", "metric", "mean", "flagged", "meaning")
        tables = {
            "results": Table(results),
            "summary": Table(summary, "The faults that each task has."),
            "checks": Table([{k: row[k] for k in shown} for row in results], "Every measurement."),
        }
        method = [
            f"Each task is judged on {self.prompts:,} prompts, at its own size.",
            "A shortcut predicts the last target from noiseless labels. Its error is relative to "
            "that of the best constant.",
        ]
        return Findings("Task audit", method, [], tables, [])
