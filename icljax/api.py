"""Training, scoring and experiments in a line each, with no config file."""

import contextlib
import copy
import os
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from ml_collections import ConfigDict

from icljax import evaluation
from icljax.core import FieldError, InputError, Learner, Task, build, kind_of, stream
from icljax.core.keys import checked_seed
from icljax.core.nodes import field_types
from icljax.evaluation import Audit
from icljax.evaluation.baselines import Fitted
from icljax.experiments import Experiment, launch, read_config
from icljax.experiments.overrides import apply_overrides, as_flags
from icljax.learners import Adapter, Full, InContext
from icljax.reporting import Report, Results
from icljax.runs import ModelSpec, Store, Trained
from icljax.runs.memory import require_scoring
from icljax.runs.user_code import forget_compiled
from icljax.runtime.limits import require_memory
from icljax.tasks import Shift
from icljax.training import Objective, Plain, Train, use_cpu_cores

Plainly = Mapping[str, Any] | str  # A node's kind, or its fields.


def _use_cpu_cores() -> None:
    with contextlib.suppress(RuntimeError):  # JAX has started, and keeps the devices that it has.
        use_cpu_cores()


def _task(task: Task | Plainly) -> Task:
    if isinstance(task, Shift):
        raise InputError("task is a shift. Pass shift.apply(task).")
    try:
        return task if isinstance(task, Task) else build(Task, task)
    except FieldError as error:
        raise error.under("task") from None


def train(
    task: Task | Plainly,
    model: Learner | Plainly = "icl",
    *,
    objective: Objective | Plainly = Plain(),  # noqa: B008
    adapter: Adapter | Plainly = Full(),  # noqa: B008
    seed: int = 0,
    workdir: str | os.PathLike[str] = "runs",
    **settings: Any,
) -> Trained:
    """Trains a model, or resumes or finds the same one in the workdir.

    >>> train(Linear(dim=5), {"width": 32, "mixers": ["mamba"]}, steps=1000)

    Args:
      task: What to train on.
      model: A learner, its kind, or its fields. The default kind is the transformer, which
        reads a classification task as a set unless it is given `mixers` or an `encoding`.
      objective: The plain loss, or meta-level MAML.
      adapter: Which weights adaptation may change.
      seed: Of the weights and the prompts.
      workdir: Where models are stored.
      **settings: Fields of `icljax.training.Train`, such as `steps` and `learning_rate`.
    """
    _use_cpu_cores()
    task = _task(task)
    seed = checked_seed(seed)
    for owner, cls in (("model", InContext), ("objective", Plain)):
        if stray := sorted(settings.keys() & field_types(cls)):
            raise FieldError(stray[0], f"is the {owner}'s. Pass {owner}={{{stray[0]!r}: ...}}.")
    if isinstance(objective, Mapping):
        objective = {"kind": "plain"} | dict(objective)
    if isinstance(model, str | Mapping):
        model = {"kind": "icl"} | ({"kind": model} if isinstance(model, str) else dict(model))
        if task.categorical and model["kind"] == "icl" and "mixers" not in model:
            model = {"encoding": "set"} | model
    parts: dict[str, Any] = {"model": model, "objective": objective, "adapter": adapter}
    spec, store = ModelSpec(task=task, train=build(Train, settings), **parts), Store(workdir)
    forget_compiled(spec)
    store.require_writable()
    return store.get(spec, seed)


def _fitted(entry: Trained | Learner | Fitted) -> Fitted:
    if isinstance(entry, Trained):
        return entry.learner, entry.params
    if isinstance(entry, Learner) and not entry.trainable:
        return entry, entry.init(stream(0, "init"))
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], Learner):
        return entry
    raise InputError(
        f"cannot score a {type(entry).__name__}. Pass what icljax.train gives, a learner with "
        "nothing to train, (learner, params), or a dict of these by name."
    )


def evaluate(
    models: Trained | Learner | Mapping[str, Trained | Learner | Fitted],
    task: Task | Plainly | None = None,
    *,
    prompts: int = 1024,
    seed: int = 0,
    references: bool = True,
) -> Results:
    """Scores one model, or several by name, on the same fresh prompts.

    Args:
      models: Trained models, or learners with nothing to train.
      task: By default, the first model's own. A shifted one tests it out of distribution.
      prompts: How many to score.
      seed: Of the prompts.
      references: Adds the task's reference learners.
    """
    if not isinstance(models, Mapping):
        learner = models.spec.model if isinstance(models, Trained) else _fitted(models)[0]
        models = {kind_of(type(learner)): models}
    learners = {str(name): _fitted(entry) for name, entry in models.items()}
    if not learners or not (isinstance(prompts, Integral) and prompts >= 2):
        raise InputError("an interval needs a model and at least 2 prompts. Pass both.")
    task = _task(task or next(iter(learners.values()))[0].task)
    for name, (learner, _) in learners.items():
        own, limit = learner.task, learner.max_context
        if (own.dim, own.outputs) != (task.dim, task.outputs):
            raise InputError(
                f"{name} is for dim {own.dim} and {own.outputs} outputs, and the task has "
                f"{task.dim} and {task.outputs}. Score it on a task of its sizes."
            )
        if limit is not None and task.points > limit + 1:
            raise InputError(
                f"{name} has {limit + 1} positions, and the task has {task.points} points. "
                "Lower its points, or train with more positions."
            )
        require_scoring(learner, prompts)
    require_memory(4 * prompts * task.points * len(learners), "keeping the scores", "prompts")
    forget_compiled((task, *(learner for learner, _ in learners.values())))
    others = evaluation.references(task) if references else {}
    others = {name: fitted for name, fitted in others.items() if name not in learners}
    scores = evaluation.compare(learners | others, task, stream(seed, "test"), int(prompts))
    return Results(task, scores, tuple(others))


def audit(task: Task | Plainly, prompts: int = 1024, seed: int = 0) -> Audit:
    """Checks whether a task is worth training on. Print the result, or read its `flags`."""
    return evaluation.audit(_task(task), prompts, seed)


def run(
    config: str | os.PathLike[str] | ConfigDict | Experiment,
    overrides: Mapping[str, Any] | None = None,
    *,
    workdir: str | os.PathLike[str] = "runs",
) -> Report:
    """Runs an experiment, as the command line does.

    >>> run("m2icl:smoke", {"seeds": 2, "sweep.maml.inner_steps": [1, 2]})

    Args:
      config: A shipped config's name or a file, and optionally `:PRESET`; or a config or an
        experiment that you have made.
      overrides: Values by dotted field.
      workdir: Where models and results are stored.
    """
    _use_cpu_cores()
    if isinstance(config, ConfigDict):
        config = copy.deepcopy(config)
        apply_overrides(config, as_flags(overrides))
    elif isinstance(config, str | os.PathLike):
        config = read_config(os.fspath(config), overrides)
    elif not isinstance(config, Experiment) or overrides:
        raise InputError("config must be a name, a file, a ConfigDict, or an experiment alone.")
    return Report(launch(config, workdir, quiet=True))
