"""A comparison of models that have not learned says nothing, so each must pass a threshold."""

from collections.abc import Mapping, Sequence

from icljax.core import Task
from icljax.core.tokens import has_tokens
from icljax.evaluation import Prompts, estimate, score, seed_keys
from icljax.evaluation.claims import Kind, undecided
from icljax.evaluation.errors import TRIVIAL, Errors, measure
from icljax.learners import Uniform, Zero
from icljax.reporting import Table
from icljax.runs import Trained
from icljax.tasks import Linear
from icljax.tasks.wrappers import nested

SOLVED = 0.1  # A task counts as solved below this relative error.


def error_and_threshold(errors: Errors, name: str, task: Task) -> tuple[float, float]:
    """A model has learned if the first is below the second."""
    if isinstance(nested(task)[-1], Linear) and not task.noise and task.points > 2 * task.dim:
        return float(errors.relative(name)[..., 2 * task.dim].mean()), SOLVED
    trivial = [errors.late(rule).mean() for rule in TRIVIAL]
    return float(errors.late(name).mean()), float(min(trivial))


def has_learned(seeds: Sequence[Trained], task: Task, prompts: int) -> bool:
    """Whether one model's seeds pass the threshold on the task that they were trained on.

    A classifier, or a model of tokens, must beat a blind guess by more than chance.
    """
    if not task.categorical:
        errors = measure([{"model": (m.learner, m.params)} for m in seeds], task, prompts)
        error, threshold = error_and_threshold(errors, "model", task)
        return error < threshold
    rivals = {"model": list(seeds), "guess": (Uniform if has_tokens(task) else Zero)(task=task)}
    scores = score(rivals, Prompts(task=task, count=prompts), seed_keys(len(seeds)))
    lead = (scores.of("model") - scores.of("guess")) * (-1 if task.lower_is_better else 1)
    late = lead[..., lead.shape[-1] // 2 :].mean(axis=-1)
    return estimate(late.reshape(1, -1), "prompts").low > 0


class LearningThresholds:
    """Which architectures have learned which cases."""

    def __init__(
        self, errors: Mapping[str, Errors], tasks: Mapping[str, Task], names: Sequence[str]
    ) -> None:
        self._results = {
            (name, case): error_and_threshold(errors[case], name, task)
            for case, task in tasks.items()
            for name in names
        }

    def passed(self, name: str, case: str) -> bool:
        """Whether an architecture has learned a case."""
        error, bar = self._results[name, case]
        return error < bar

    def gate(self, claim: Kind, names: Sequence[str], cases: Sequence[str]) -> Kind:
        """The claim, left undecided if one of the models behind it has not learned."""
        failed = [f"{n} on {case}" for n in names for case in cases if not self.passed(n, case)]
        return undecided(claim, f"{failed[0]} has not learned") if failed else claim

    def table(self) -> Table:
        """Each model's error beside its threshold, which the table calls its bar."""
        rows = [
            {"learner": name, "condition": case, "error": error, "bar": bar}
            | {"learned": "yes" if self.passed(name, case) else "no"}
            for (name, case), (error, bar) in self._results.items()
        ]
        caption = (
            f"On noiseless linear regression, the relative error at n = 2d must be below {SOLVED}. "
            "Elsewhere, the late error must be below that of the zero, mean and copy-last "
            "predictors. A comparison with a model that misses its bar is inconclusive."
        )
        return Table(rows, caption)
