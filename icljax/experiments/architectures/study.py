"""What the experiments of "Probing In-Context Learning" share: architectures, times problems."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Literal

from icljax.core import FieldError, Node, Range, Task
from icljax.core.errors import unknown
from icljax.core.limits import SampleSize, Size
from icljax.evaluation.baselines import references
from icljax.evaluation.errors import TRIVIAL, Errors, measure
from icljax.evaluation.predictors import Fitted, untrained
from icljax.experiments.experiment import Experiment, Models
from icljax.experiments.thresholds import LearningThresholds
from icljax.kernels.backends import Backend, pallas_runs
from icljax.learners import InContext, LeastSquares, sized
from icljax.models import Attention, Encoding, Mixer
from icljax.reporting.names import readable
from icljax.runs import ModelSpec
from icljax.runtime.limits import require_memory
from icljax.training import Objective, Plain, Train
from icljax.training.settings import OwnSettings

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


class Problem(OwnSettings):
    """A task and its objective. Any other field, if set, overrides the study's `train`."""

    name: str
    task: Task
    objective: Objective = Plain()

    def check(self) -> None:
        if not self.task.lower_is_better:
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


def _on(model: InContext, backend: Backend) -> InContext:
    mixers = [m.replace(backend=backend) if isinstance(m, Attention) else m for m in model.mixers]
    return model.replace(mixers=mixers)


class Study(Experiment):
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

    def _check_subjects(self, subjects: Subjects) -> None:
        for role, name in vars(subjects).items():
            known = self._listed if role in ("transformer", "hyena", "mamba") else list(self.cases)
            if name not in (getattr(Subjects(), role), *known):
                raise FieldError(f"subjects.{role}", unknown("name", name, known))

    def check(self) -> None:
        kinds = {kind for problem in self.problems for kind in problem.task.references}
        for field, names in (
            ("architectures", [*self._listed, *kinds.union(_RESERVED)]),
            ("problems", [problem.name for problem in self.problems]),
        ):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise FieldError(field, f"the name {name!r} is taken. Give each its own.")
        for i, problem in enumerate(self.problems):
            try:
                problem.objective.check_training(problem.task, problem.training(self.train).steps)
            except FieldError as error:
                own = error.path != "train.steps" or problem.steps
                path = f"problems[{i}].{error.path.removeprefix('train.')}" if own else error.path
                raise FieldError(path, error.problem) from None

    @property
    def _listed(self) -> list[str]:
        return [d.name + end for d in self.architectures for end in ("", "_fused")[: 1 + d.fused]]

    @property
    def names(self) -> list[str]:
        """Every architecture. A fused one follows its baseline, if this machine can score it."""
        plain = [design.name for design in self.architectures]
        scorable = plain == self._listed or pallas_runs() or pallas_runs("interpret")
        return self._listed if scorable else plain

    @property
    def cases(self) -> dict[str, Problem]:
        """What to train on, by label."""
        return {problem.name: problem for problem in self.problems}

    @functools.cached_property
    def _specs(self) -> dict[str, ModelSpec]:
        specs = {}
        for case, problem in self.cases.items():
            for design in self.architectures:
                model = design.model(problem.task, self.parameters)
                variants = {design.name: model}
                if design.fused and pallas_runs():
                    variants[f"{design.name}_fused"] = _on(model, "pallas")
                for name, variant in variants.items():
                    specs[f"{name} on {case}"] = ModelSpec(
                        task=problem.task,
                        model=variant,
                        objective=problem.objective,
                        train=problem.training(self.train),
                        tag="" if variant is model else "fused",
                    )
        return specs

    def models(self) -> dict[str, ModelSpec]:
        return dict(self._specs)

    def preflight(self) -> None:
        curves = sum(
            problem.task.points * (len(self._listed) + len(problem.task.references))
            for problem in self.cases.values()
        )
        require_memory(
            8 * self.seeds * self.test_prompts * curves, "keeping the scores", "test_prompts"
        )

    def learners(self, models: Models, case: str) -> list[dict[str, Fitted]]:
        """For each seed, the architectures that were trained on a case, then its references."""

        def fitted(name: str, seed: int) -> Fitted:
            if f"{name} on {case}" in models:
                own = models[f"{name} on {case}"][seed]
                return own.learner, own.params
            baseline = models[f"{name.removesuffix('_fused')} on {case}"][seed]
            assert isinstance(baseline.learner, InContext)
            return _on(baseline.learner, "interpret"), baseline.params

        task = self.cases[case].task
        rules = {"least_squares": untrained(LeastSquares(task=task))} | references(task)
        return [{n: fitted(n, seed) for n in self.names} | rules for seed in range(self.seeds)]

    def errors(self, models: Models, split: str) -> dict[str, Errors]:
        """Every learner on every case, on the "test" or the "validation" prompts."""
        return {
            case: measure(self.learners(models, case), problem.task, self.test_prompts, split)
            for case, problem in self.cases.items()
        }

    def bars(self, errors: Mapping[str, Errors]) -> LearningThresholds:
        """Which architectures have learned which cases, from test errors by case."""
        return LearningThresholds(
            errors, {case: p.task for case, p in self.cases.items()}, self.names
        )

    def method(self) -> list[str]:
        """What every report of a study says of its method."""
        sentences = [
            f"Every model has {self.parameters:,} weights, within 5%. Seed for seed, all "
            "architectures train on the same prompts and are scored on the same fresh ones.",
            "Relative error is the squared error against the noiseless target, over that of "
            "predicting zero on the same prompts. Late error is its mean over the longer half of "
            "the contexts.",
            "The penalties of the reference learners are tuned on validation prompts.",
        ]
        sentences += [
            f"{readable(design.name)} is beyond the paper, and none of its claims covers it."
            for design in self.architectures
            if design.beyond_paper
        ]
        if not any(design.fused for design in self.architectures):
            return sentences
        if self.names != self._listed:
            return [*sentences, "The fused kernel fails on this machine, so its model is left out."]
        if pallas_runs():
            return [*sentences, "The fused model is trained and scored on the Pallas kernel."]
        return [
            *sentences,
            "This machine can only interpret the fused kernel, which is too slow for training. So "
            "the fused model is the baseline's weights, scored through the interpreted kernel.",
        ]
