"""What the experiments of "Probing In-Context Learning" share: architectures, times problems."""

import functools
import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from icljax.core import FieldError, Node, Range, Task, lower_is_better
from icljax.core.errors import unknown
from icljax.core.limits import SampleSize, Size
from icljax.core.targets import squared_error
from icljax.evaluation import ByUnit, Prompts, Scores, Thresholds
from icljax.evaluation.errors import RELATIVE, TRIVIAL, errors
from icljax.evaluation.predictors import Fitted
from icljax.experiments.experiment import require_distinct
from icljax.experiments.study import VALIDATION_ERROR, Evaluation, FromModels, Study, squared_errors
from icljax.kernels.backends import Backend, pallas_runs
from icljax.learners import InContext, LeastSquares, sized
from icljax.models import Attention, Encoding, Mixer
from icljax.reporting import Models, Plot, lines
from icljax.reporting.names import readable
from icljax.runs import ModelSpec
from icljax.training import Objective, Plain, Train
from icljax.training.settings import TrainOverrides

_RESERVED = (*TRIVIAL, "least_squares", "best_reference")


class Design(Node):
    """An architecture apart from its width, which the budget sets. See `InContext`.

    Attributes:
      fused: Also runs it on the fused attention kernel, as NAME_fused.
      beyond_paper: The paper does not have it. The report says so, and no claim is about it.
    """

    name: str
    mixers: tuple[Mixer, ...] = (Attention(),)
    layers: Annotated[int, Range(1, 128)] = 3
    heads: Size = 4
    learned_positions: bool = True
    encoding: Encoding | str = "packed"
    initializer: Literal["fan_in", "gpt2"] = "fan_in"
    fused: bool = False
    layer_norm: bool = True
    beyond_paper: bool = False

    def check(self) -> None:
        if self.layers < len(self.mixers):
            raise FieldError("layers", f"must be at least the {len(self.mixers)} mixers. Raise it.")
        if self.fused and not any(isinstance(mixer, Attention) for mixer in self.mixers):
            raise FieldError("fused", f"{self.name!r} has no attention to fuse. Set it to false.")

    def model(self, task: Task, parameters: int) -> InContext:
        """The learner, with positions for twice the task's context."""
        fields = {k: v for k, v in vars(self).items() if k not in ("name", "fused", "beyond_paper")}
        model = InContext(task=task, width=self.heads, positions=2 * task.points - 1, **fields)
        return sized(_on(model, "xla") if self.fused else model, parameters)


class Problem(TrainOverrides):
    """A task and its objective. Any other field, if set, overrides the study's `train`."""

    name: str
    task: Task
    objective: Objective = Plain()

    def check(self) -> None:
        if not lower_is_better(self.task):
            raise FieldError("task", "these experiments compare squared errors. Use a regression.")


class Subjects(Node):
    """Which architectures and problems the paper's claims are about, by their names in the study.

    A claim is left out if the study lacks one of its subjects.
    """

    transformer: str = "gpt2"
    hyena: str = "hyena"
    mamba: str = "mamba"
    linear: str = "linear"
    kernel: str = "kernel"
    dynamics: str = "dynamics"
    dynamics_independent: str = "dynamics_independent"

    def require_among(self, architectures: list[str], problems: list[str]) -> None:
        """Raises `FieldError` for a name that the user gave, and that the study lacks."""
        for role, name in vars(self).items():
            known = architectures if role in ("transformer", "hyena", "mamba") else problems
            if name not in (getattr(Subjects, role), *known):
                raise FieldError(f"subjects.{role}", unknown("name", name, known))


def _on(model: InContext, backend: Backend) -> InContext:
    mixers = [m.replace(backend=backend) if isinstance(m, Attention) else m for m in model.mixers]
    return model.replace(mixers=mixers)


def _interpreted(label: str, models: Models) -> list[Fitted]:
    """A baseline's weights, through the interpreted fused kernel."""
    return [(_on(model.learner, "interpret"), model.params) for model in models[label]]  # type: ignore[arg-type]


class ArchitectureStudy(Study):
    """Trains every architecture on every problem, at one size.

    Attributes:
      parameters: The weights of each model, within 5%.
      test_prompts: Fresh prompts to score, for each seed. As many again choose what to compare.
    """

    architectures: tuple[Design, ...]
    problems: tuple[Problem, ...]
    parameters: Annotated[int, Range(1, 10**11)]
    train: Train = Train()
    test_prompts: SampleSize = 1024

    def check(self) -> None:
        kinds = {kind for problem in self.problems for kind in problem.task.references}
        require_distinct("architectures", [*self._listed, *kinds.union(_RESERVED)])
        require_distinct("problems", [problem.name for problem in self.problems])
        for i, problem in enumerate(self.problems):
            try:
                problem.objective.check_training(problem.task, problem.training(self.train).steps)
            except FieldError as error:
                if error.path == "train.steps" and not problem.steps:
                    raise
                path = f"problems[{i}].{error.path.removeprefix('train.')}"
                raise FieldError(path, error.problem) from None

    @property
    def _listed(self) -> list[str]:
        return [d.name + end for d in self.architectures for end in ("", "_fused")[: 1 + d.fused]]

    def names(self, scores: Scores) -> list[str]:
        """Every architecture that was scored. A fused one follows its baseline."""
        return [name for name in self._listed if name in scores.predictors]

    @property
    def cases(self) -> dict[str, Problem]:
        """What to train on, by label."""
        return {problem.name: problem for problem in self.problems}

    @functools.cached_property
    def _specs(self) -> dict[str, ModelSpec]:
        specs = {}
        for (case, problem), design in itertools.product(self.cases.items(), self.architectures):
            task, train = problem.task, problem.training(self.train)
            model = design.model(task, self.parameters)
            spec = ModelSpec(task=task, model=model, objective=problem.objective, train=train)
            specs[f"{design.name} on {case}"] = spec
            if design.fused and pallas_runs():
                fused = spec.replace(model=_on(model, "pallas"), tag="fused")
                specs[f"{design.name}_fused on {case}"] = fused
        return specs

    def models(self) -> dict[str, ModelSpec]:
        return dict(self._specs)

    def evaluation(self, label: str, case: str, task: Task) -> Evaluation:
        """The architectures that were trained on a case, and its references, on some task."""
        entries: dict[str, Any] = {}
        for name in self._listed:
            if f"{name} on {case}" in self._specs:
                entries[name] = f"{name} on {case}"
            elif pallas_runs("interpret"):
                baseline = f"{name.removesuffix('_fused')} on {case}"
                entries[name] = FromModels(_interpreted, baseline)
        trained_on, prompts = self.cases[case].task, Prompts(task=task, count=self.test_prompts)
        entries["least_squares"] = LeastSquares(task=trained_on)
        return squared_errors(label, prompts, entries, trained_on)

    def evaluations(self) -> Iterator[Evaluation]:
        for case, problem in self.cases.items():
            yield (test := self.evaluation(case, case, problem.task))
            yield test._replace(metrics={VALIDATION_ERROR: squared_error}, split="validation")

    def thresholds(self, test: Scores) -> Thresholds:
        """Which architectures have learned which cases."""
        return Thresholds(test, {case: problem.task for case, problem in self.cases.items()})

    def trains_fused(self, scores: Scores) -> bool:
        """Whether the fused models have weights of their own."""
        trained = {row["model"] for row in scores.tables["models"].rows}
        fused = {*self._listed} - {design.name for design in self.architectures}
        return any(f"{name} on {case}" in trained for name in fused for case in self.cases)

    def curves(self, scores: Scores, name: str, caption: str, task: Task, **where: str) -> Plot:
        """The relative errors of some rows of the results, beside a task's references."""
        drawn = lines(self.names(scores), task.references)
        return Plot(name, caption, drawn, RELATIVE, where={"metric": RELATIVE} | where)

    def headline(self, scores: Scores) -> dict[tuple[str, str], ByUnit]:
        test = errors(scores.select([*self.names(scores), "zero"]))
        return {(n, c): test.late(n, c) for c in test.conditions for n in self.names(scores)}

    def method(self, scores: Scores) -> Iterator[str]:
        yield (
            f"Every model has {self.parameters:,} weights, within 5%. Seed for seed, all "
            "architectures train on the same prompts and are scored on the same fresh ones."
        )
        yield (
            "Relative error is the squared error against the noiseless target, over that of "
            "predicting zero on the same prompts. Late error is its mean over the longer half of "
            "the contexts."
        )
        yield "The penalties of the reference learners are tuned on validation prompts."
        for design in self.architectures:
            if design.beyond_paper:
                yield f"{readable(design.name)} is beyond the paper, and no claim covers it."
        if self.names(scores) != self._listed:
            yield "The fused kernel fails on this machine, so its model is left out."
        elif self.trains_fused(scores):
            yield "The fused model is trained and scored on the Pallas kernel."
        elif any(design.fused for design in self.architectures):
            yield (
                "This machine can only interpret the fused kernel, which is too slow for training. "
                "So the fused model is the baseline's weights, scored through the interpreted "
                "kernel."
            )
