"""Does a curriculum help? Wu et al. 2025, Figure 8; "Probing In-Context Learning", 6.4."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, InputError, Learner, Node, Task, kind_of, register
from icljax.core.errors import unknown
from icljax.core.limits import Fraction, Positive, SampleSize
from icljax.evaluation import Claim, Match, estimate
from icljax.evaluation.baselines import references
from icljax.evaluation.errors import TRIVIAL, Errors, measure
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.experiments.rows import RELATIVE, Y_LABEL, error_rows, lines, summary_row
from icljax.experiments.thresholds import LearningThresholds
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row, interval_columns
from icljax.runs import ModelSpec, Trained
from icljax.runs.scalars import read_scalars
from icljax.runtime.limits import require_memory
from icljax.training import Curriculum, Plain, Train

History = dict[int, float]

_NONE = "no_curriculum"
_CONVERGED = 0.9  # Of the way from predicting zero to the final loss.
_STARTED = 0.1  # Of the loss of predicting zero.
_EARLY = 0.1  # Of the steps.
_TRACES = {
    "validation_loss": ("Held-out loss", "The loss on fixed, unseen prompts of the full task."),
    "loss": ("Training loss", "Training loss. A curriculum's prompts grow harder as it goes."),
    "grad_norm": ("Gradient norm", "The gradient's norm, before clipping."),
    "dims": ("Dimensions", "The dimensions in use."),
}


class Arm(Node):
    """A curriculum to compare with having none."""

    name: str
    curriculum: Curriculum = Curriculum()


@register("curriculum")
class Curricula(Experiment):
    """One learner, trained with each curriculum and with none, for the same number of steps.

    Attributes:
      margin: Two relative errors this near count as the same.
      limited: The share of the steps after which Figure 8c compares the arms.
      better: An arm that is claimed to end with less error than the arm `worse`.
    """

    task: Task
    model: Learner
    arms: tuple[Arm, ...]
    train: Train = Train()
    test_prompts: SampleSize = 1024
    margin: Positive = 0.02
    limited: Fraction = 0.5
    better: str = ""
    worse: str = ""

    def check(self) -> None:
        names = [_NONE, *(arm.name for arm in self.arms), *{*TRIVIAL, *self.task.references}]
        if len(set(names)) < len(names):
            raise FieldError("arms", "two share a name, or use a reference's. Give each its own.")
        for i, arm in enumerate(self.arms):
            if not arm.curriculum.settled(self.task):
                raise FieldError(
                    f"arms[{i}].curriculum", "starts at the task's size. Lower its first_dims."
                )
        for field in ("better", "worse") if self.better or self.worse else ():
            if (name := getattr(self, field)) not in self._curricula:
                raise FieldError(field, unknown("arm", name, self._curricula))
        if self.train.patience:
            raise FieldError("train.patience", "every arm must train equally long. Set it to 0.")
        if not self.task.lower_is_better:
            raise FieldError("task", "this experiment compares squared errors. Use a regression.")

    @property
    def _curricula(self) -> dict[str, Curriculum | None]:
        return {_NONE: None, **{arm.name: arm.curriculum for arm in self.arms}}

    def models(self) -> dict[str, ModelSpec]:
        # The claims rest on the validation log, which a model shared with others might lack.
        train = self.train.replace(monitor=True)
        tag = f"validated every {train.validate_every} steps on {train.validation_size} prompts"
        base = ModelSpec(task=self.task, model=self.model, train=train, tag=tag)
        return {n: base.replace(objective=Plain(curriculum=c)) for n, c in self._curricula.items()}

    def preflight(self) -> None:
        curves = self.task.points * (len(self.arms) + len(self.task.references))
        require_memory(
            4 * self.seeds * self.test_prompts * curves, "keeping the scores", "test_prompts"
        )

    def claims(
        self, errors: Errors, held_out: Mapping[str, list[History]]
    ) -> Iterator[Claim | Match]:
        """For each arm, from the test errors and each seed's held-out loss by step."""
        bars, case = self._bars(errors), self._condition
        untrained = errors.raw["zero"].mean() + self.task.noise**2
        plain, limit = held_out[_NONE], self.limited * self.train.steps
        stalled = [_steps_to_reach(own, (1 - _STARTED) * untrained, untrained) for own in plain]
        statement = (
            f"With no curriculum, the held-out loss stays within {_STARTED:.0%} of that of "
            f"predicting zero for over {_EARLY:.0%} of the steps."
        )
        yield _over_seeds(
            "plain_training_stalls", statement, np.array(stalled) - _EARLY * self.train.steps
        )
        for name in (arm.name for arm in self.arms):
            opening, pairs = (
                f"With the curriculum {name!r},",
                zip(plain, held_out[name], strict=True),
            )
            steps = np.array([_steps_to_converge(pair, untrained) for pair in pairs])
            statement = f"{opening} training converges in fewer steps."
            sooner = _over_seeds(f"{name}_converges_sooner", statement, steps[:, 0] - steps[:, 1])
            losses = [
                [np.interp(limit, list(h), list(h.values())) for h in held_out[n]]
                for n in (_NONE, name)
            ]
            statement = f"{opening} the held-out loss is lower after {limit:,.0f} steps."
            ahead = _over_seeds(
                f"{name}_leads_when_limited",
                statement,
                np.subtract(losses[0], losses[1]) / untrained,
            )
            # If just one of the two has learned, that is the strongest evidence there can be.
            for claim in (sooner, ahead):
                yield claim if bars.passed(_NONE, case) else bars.gate(claim, [name], [case])
            gap = (errors.relative(name) - errors.relative(_NONE)).mean(axis=-1)
            statement = f"{opening} training ends at the same error."
            match = Match(f"{name}_ends_the_same", statement, estimate(gap, "prompts"), self.margin)
            yield bars.gate(match, [_NONE, name], [case])
        if self.better and self.worse:
            statement = f"The curriculum {self.better!r} ends with less error than {self.worse!r}."
            gap = (errors.relative(self.worse) - errors.relative(self.better)).mean(axis=-1)
            claim = Claim(f"{self.better}_beats_{self.worse}", statement, estimate(gap, "prompts"))
            yield (
                claim if bars.passed(self.worse, case) else bars.gate(claim, [self.better], [case])
            )
            if (few := 2 * self.task.dim) < self.task.points - 1:
                statement = (
                    f"With the curriculum {self.better!r}, the longest context lowers the error by "
                    f"over {self.margin:g} from that with 2d examples."
                )
                gain = errors.relative(self.better)[..., few] - errors.last(self.better)
                claim = Claim(
                    "longer_prompts_help", statement, estimate(gain - self.margin, "prompts")
                )
                yield bars.gate(claim, [self.better], [case])

    def _gradient_claims(
        self, traces: Mapping[str, Mapping[str, list[History]]]
    ) -> Iterator[Claim]:
        """Gradient starvation. Dividing by the root of the loss takes out the labels' scale."""

        def strength(name: str) -> Float[np.ndarray, "seeds"]:
            means = []
            for norms, losses in zip(traces["grad_norm"][name], traces["loss"][name], strict=True):
                steps = [s for s in norms if s <= _EARLY * self.train.steps] or [min(norms)]
                means.append(np.mean([norms[step] / losses[step] ** 0.5 for step in steps]))
            return np.array(means)

        for name in (arm.name for arm in self.arms):
            statement = (
                f"In the first {_EARLY:.0%} of the steps, the gradient is larger with the "
                f"curriculum {name!r} than with none, as a multiple of the root of the loss."
            )
            yield _over_seeds(
                f"{name}_feeds_the_gradient", statement, strength(name) - strength(_NONE)
            )

    @property
    def _condition(self) -> str:
        return f"{kind_of(type(self.task))}, d = {self.task.dim}"

    def _bars(self, errors: Errors) -> LearningThresholds:
        return LearningThresholds(
            {self._condition: errors}, {self._condition: self.task}, list(self._curricula)
        )

    def _history(self, name: str, model: Trained, scalar: str) -> History:
        records, curriculum = read_scalars(model.folder), self._curricula[name]
        if not any("validation_loss" in record for record in records):
            raise InputError(
                f"{model.folder} has lost its metrics.jsonl. Delete the folder, and run again."
            )
        for record in records:
            step = int(record["step"]) - 1
            record["dims"] = float(
                curriculum.size(self.task, step)[0] if curriculum else self.task.dim
            )
        return {int(record["step"]): record[scalar] for record in records if scalar in record}

    def _trace_rows(self, name: str, scalar: str, by_seed: list[History]) -> Iterator[Row]:
        for step in sorted(set(by_seed[0]).intersection(*by_seed)):
            values = np.array([[history[step] for history in by_seed]])
            labels = {"learner": name, "condition": self._condition, "step": step, "metric": scalar}
            yield labels | interval_columns(estimate(values, "seeds"))

    def findings(self, models: Models) -> Findings:
        names, note = list(models), interval_note(self.seeds, self.test_prompts, "prompts")
        by_seed = [
            {name: (models[name][seed].learner, models[name][seed].params) for name in names}
            | references(self.task)
            for seed in range(self.seeds)
        ]
        errors = measure(by_seed, self.task, self.test_prompts)
        traces = {
            scalar: {name: [self._history(name, m, scalar) for m in models[name]] for name in names}
            for scalar in _TRACES
        }
        training: list[Row] = []
        plots = []
        for scalar, (label, caption) in _TRACES.items():
            for name, histories in traces[scalar].items():
                training += self._trace_rows(name, scalar, histories)
            look = (lines(names), label, "training", "step", "Step")
            plots.append(
                Plot(scalar, caption, *look, log_y=scalar != "dims", where={"metric": scalar})
            )
        caption, drawn = (
            f"Test error after training. Bands are {note}",
            lines(names, self.task.references),
        )
        plots.insert(1, Plot("curves", caption, drawn, Y_LABEL, where=RELATIVE))
        summary = [
            summary_row(errors.relative(name).mean(axis=-1), learner=name)
            | {"last": float(errors.last(name).mean())}
            for name in errors.raw
        ]
        tables = {
            "results": Table(list(error_rows(errors, self._condition))),
            "training": Table(training),
            "summary": Table(
                summary, f"Relative error over all contexts, and with the longest. {note}"
            ),
            "learning": self._bars(errors).table(),
            "models": models_table(models),
        }
        method = [
            "Seed for seed, all arms start from the same weights and meet the same test prompts.",
            f"A run has converged when its held-out loss has come {_CONVERGED:.0%} of the way from "
            "that of predicting zero to the lower of the pair's final losses. A run that never "
            "does counts all its steps. The effect is in steps, and needs two seeds or more.",
            "Relative error is the squared error against the noiseless target, over that of "
            "predicting zero on the same prompts.",
        ]
        claims = [*self.claims(errors, traces["validation_loss"]), *self._gradient_claims(traces)]
        headline = {(name, "all contexts"): errors.relative(name).mean(axis=-1) for name in names}
        title = "Training with and without a curriculum"
        return Findings(title, method, claims, tables, plots, headline)


def _over_seeds(id: str, statement: str, effects: Float[np.ndarray, "seeds"]) -> Claim:
    return Claim(id, statement, estimate(effects[None], "seeds"))


def _steps_to_reach(history: History, target: float, untrained: float) -> float:
    """When the loss first falls to `target`, between validations; or else the last step."""
    for (start, before), (end, after) in itertools.pairwise([(0, untrained), *history.items()]):
        if after <= target:
            return start + (end - start) * max(before - target, 0) / max(before - after, 1e-30)
    return max(history)


def _steps_to_converge(pair: tuple[History, History], untrained: float) -> Float[np.ndarray, "2"]:
    final = min(history[max(history)] for history in pair)
    target = final + (1 - _CONVERGED) * max(untrained - final, 0)
    return np.array([_steps_to_reach(history, target, untrained) for history in pair])
