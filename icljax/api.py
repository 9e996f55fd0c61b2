"""Training, scoring and experiments in a line each, with no config file."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, overload

from ml_collections import ConfigDict

from icljax import evaluation, runs
from icljax.core import (
    Dataset,
    FieldError,
    InputError,
    Learner,
    Task,
    build,
    kind_of,
    stream,
    to_plain,
)
from icljax.core.keys import checked_seed
from icljax.core.limits import checked_count
from icljax.core.nodes import field_types
from icljax.core.targets import Metric
from icljax.evaluation import Audit, Prompts, Watch, score
from icljax.evaluation.evaluator import as_predictor
from icljax.evaluation.metrics import default_metric
from icljax.evaluation.predictors import Model, require_own_data, require_suited
from icljax.experiments import Experiment
from icljax.language import files
from icljax.language.model import open_model
from icljax.launching import launch, read_config
from icljax.launching.overrides import apply_overrides, as_flags, editable_copy
from icljax.learners import Adapter, Full, InContext
from icljax.reporting import Report, Results
from icljax.reporting.results import Transcript
from icljax.runs import ModelSpec, RateSearch, Store, Trained
from icljax.runs.garg import STAND_IN_TASK
from icljax.runs.history import watched_steps
from icljax.runs.memory import require_scoring
from icljax.runs.store import require_finished
from icljax.runs.stored_training import Job
from icljax.runtime import use_cpu_cores
from icljax.runtime.edits import current_code
from icljax.runtime.limits import explaining_memory
from icljax.tasks import Shift
from icljax.tasks.recorded.exposure import recorded_in, require_same_columns, require_unseen
from icljax.training import Objective, Plain, Train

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


def _watch(given: Any) -> Watch:
    try:
        if isinstance(given, Task | Shift | str):
            return build(Watch, {"shift" if isinstance(given, Shift) else "task": given})
        return given if isinstance(given, Watch) else build(Watch, given)
    except FieldError as error:
        raise error.under("watch") from None


@overload
def train(
    task: Task | Plainly, model: Learner | Plainly = ..., *, seeds: int, **options: Any
) -> list[Trained]: ...
@overload
def train(
    task: Task | Plainly, model: Learner | Plainly = ..., *, seeds: None = ..., **options: Any
) -> Trained: ...
def train(
    task: Task | Plainly,
    model: Learner | Plainly | None = None,
    *,
    start: Trained | None = None,
    unseen: bool = False,
    objective: Objective | Plainly = Plain(),  # noqa: B008
    adapter: Adapter | Plainly | None = None,
    seed: int = 0,
    seeds: int | None = None,
    rate_search: RateSearch | bool = False,
    watch: Watch | Task | Shift | Plainly | Sequence[Watch | Task | Shift | Plainly] = (),
    workdir: str | os.PathLike[str] = "runs",
    **settings: Any,
) -> Trained | list[Trained]:
    """Trains a model, or resumes or finds the same one in the workdir.

    >>> task = icljax.tasks.Linear(dim=2, points=5)
    >>> model = train(task, {"width": 8, "heads": 2, "layers": 1}, steps=30, optimizer="adam")
    >>> model.predict([[1, 0], [0, 1]], [2, 3], [[1, 1]]).shape
    (1,)

    Args:
      task: What to train on.
      model: A learner, its kind, or its fields. The default kind is the transformer.
      start: Goes on from the weights that this model holds, with a new optimizer and fresh
        prompts. `model` and `adapter` then default to its own.
      unseen: Vouches that `start` never trained on the task's held-out recorded datasets. Without
        it, `start` is refused if it did, or if its own datasets are not at hand to compare.
      objective: The plain loss, or meta-level MAML.
      adapter: Which weights adaptation may change.
      seed: Of the weights and the prompts.
      seeds: Trains this many models, with seeds that count up from `seed`, and gives their list.
      rate_search: True, or a `RateSearch`, first tries learning rates around `learning_rate`, and
        takes the one with the least validation loss.
      watch: What to score the model on as it trains, for its `history`: a task, a shift, an
        `icljax.evaluation.Watch` or its fields, or a list of those.
      workdir: Where models are stored.
      **settings: Fields of `icljax.training.Train`, such as `steps`, `learning_rate` and `keep`.
    """
    _use_cpu_cores()
    task = _task(task)
    seed, count = checked_seed(seed), 1 if seeds is None else checked_count("seeds", seeds, 1, 1000)
    checked_seed(seed + count - 1)
    for owner, cls in (("model", InContext), ("objective", Plain)):
        if stray := sorted(settings.keys() & field_types(cls)):
            raise FieldError(stray[0], f"is the {owner}'s. Pass {owner}={{{stray[0]!r}: ...}}.")
    if isinstance(objective, Mapping):
        objective = {"kind": "plain"} | dict(objective)
    parts: dict[str, Any] = _parts(task, model, adapter, start) | {"objective": objective}
    if start:
        _require_follows(start, task, unseen)
    spec, store = ModelSpec(task=task, train=build(Train, settings), **parts), Store(workdir)
    for name in ("learning_rate", "schedule", "warmup") if spec.train.has_own_rate else ():
        if name in settings:
            raise FieldError(name, "is inside the optimizer that you passed. Set it there.")
    watches = tuple(map(_watch, watch if isinstance(watch, list | tuple) else [watch]))
    watched_steps(spec, watches)
    if not isinstance(rate_search, RateSearch | bool):
        raise FieldError("rate_search", "must be True, False or an icljax.runs.RateSearch.")
    store.require_writable()
    labels = [f"training seed {seed + i}" for i in range(count)] if seeds else ["training"]
    jobs = [Job(label, spec, seed + i, watches) for i, label in enumerate(labels)]
    with current_code(jobs):
        search = RateSearch() if rate_search is True else rate_search
        models = _train_tuned(search, store, jobs) if search else store.get_all(jobs)
    return models[0] if seeds is None else models


def _parts(task: Task, model: Any, adapter: Any, start: Trained | None) -> dict[str, Any]:
    """The fields of a `ModelSpec` that say what is trained, and from which weights."""
    if not isinstance(start, Trained | None):
        raise FieldError("start", "must be one model, as icljax.train or icljax.load gives it.")
    if isinstance(model, Trained):
        raise FieldError("model", "is already trained. To go on from it, pass it as start=.")
    changes = {"kind": model} if isinstance(model, str) else model or {}
    if isinstance(changes, Mapping):
        fields = to_plain(start.spec.model) if start else {"kind": "icl"}
        if start and "positions" in fields:  # A task of another length uses the same positions.
            fields["positions"] = fields["positions"] or start.spec.task.points
        model = fields | dict(changes)
    if not start:
        return {"model": model, "adapter": adapter or Full()}
    same = start.is_pretrained and to_plain(model).get("weights") == start.checksum
    initial = "" if same else Dataset.of(start.learner.for_task(task, start.params)[1])
    history = {"initial": initial, "earlier": recorded_in(start.spec) or None}
    return {"model": model, "adapter": adapter or start.spec.adapter, **history}


def _require_follows(start: Trained, task: Task, unseen: bool) -> None:
    """Raises `InputError` if `start` reads other columns, or may have seen held-out datasets."""
    last = recorded_in(start.spec.task)
    for recorded in recorded_in(task):
        for previous in last:
            require_same_columns(recorded, previous)
        checked = unseen or any(previous.data == recorded.data for previous in last)
        for earlier in () if checked else recorded_in(start.spec):
            require_unseen(recorded, earlier)


def _train_tuned(search: RateSearch, store: Store, jobs: list[Job]) -> list[Trained]:
    """The seeds of one model at its best rate. If one diverges, all take the best lower rate."""
    while True:
        choice = search.choose(store, jobs[0].spec)
        outcomes = store.try_all([job._replace(spec=choice.spec) for job in jobs])
        diverged = not all(isinstance(outcome, Trained) for outcome in outcomes)
        if not (diverged and search.reject(store, jobs[0].spec, choice, "the model")):
            return require_finished(outcomes)


def load(
    folder: str | os.PathLike[str], step: int | None = None, *, edited: bool = False
) -> Trained:
    """Opens a stored model. It runs no stored code. An unfinished run gives its newest weights.

    Args:
      folder: A model's folder, such as `WORKDIR/models/NAME-HASH/seedK`, or one above it that
        holds just one model; a `.safetensors` file that `save` wrote; `hf:OWNER/NAME` for such a
        file on the Hugging Face hub; a language model, as `hf:OWNER/NAME[@REVISION]` or a folder in
        the hub's layout; or a run folder of Garg et al.'s code, or a `.pt` file in it.
      step: One that `keep` named in training. By default, the last.
      edited: Runs the weights on your own classes even if you have changed those since training.
    """
    if not (isinstance(folder, str | os.PathLike) and files.find(os.fspath(folder))):
        return runs.load(folder, step, edited=edited)
    if step is not None:
        raise InputError("a language model has revisions, not steps. Add @REVISION to its name.")
    return open_model(os.fspath(folder))


def evaluate(
    models: Any,
    task: Task | Plainly | None = None,
    *,
    prompts: int = 1024,
    n: int | Sequence[int] | None = None,
    seed: int = 0,
    references: bool = True,
    metric: str | Metric | None = None,
    keep: bool = False,
) -> Results:
    """Scores one predictor, or a dict of them by name, on the same fresh prompts.

    A predictor is a trained model, a learner with nothing to train, `(learner, params)`, a
    scikit-learn estimator, or a function `(x[n, d], y[n], x_query[q, d]) -> [q]` of NumPy arrays.
    A list holds one for each seed. Each seed has its own prompts, and intervals are over seeds.

    >>> def least_squares(x, y, x_query):
    ...     return x_query @ np.linalg.lstsq(x, y)[0]
    >>> task = icljax.tasks.Linear(dim=2, points=5)
    >>> results = evaluate({"mine": least_squares}, task, prompts=16)
    >>> results.scores["mine"].shape
    (16, 5)
    >>> bool(abs(results.difference("mine", "least_squares").mean) < 1e-4)
    True

    Args:
      models: What to score.
      task: By default, the first model's own. A shifted one tests it out of distribution.
      prompts: How many to score.
      n: Scores only after these numbers of examples, which spares a costly predictor the others.
      seed: Of the prompts.
      references: Adds the task's reference learners.
      metric: The name of one of the task's metrics, or a JAX function of `[rows, outputs]` answers
        and noiseless labels that gives a score for each row. The default is the task's first.
      keep: Keeps `results.prompts` and `results.predictions`.
    """
    seed, prompts = checked_seed(seed), checked_count("prompts", prompts, 2)
    named = models if isinstance(models, Mapping) else {_name(models): models}
    by_seed = {
        str(name): list(map(as_predictor, entry if isinstance(entry, list) else [entry]))
        for name, entry in named.items()
    }
    listed = {len(entry) for entry in named.values() if isinstance(entry, list)}
    if not by_seed or 0 in listed or len(listed) > 1:
        raise InputError("models must hold a model, and any lists in it the same number of seeds.")
    seeds = max(listed, default=1)
    learners = {
        (k, p.learner): None for k, each in by_seed.items() for p in each if isinstance(p, Model)
    }
    if task is None and not learners:
        raise InputError("a function or an estimator has no task of its own. Pass a task.")
    first = next(iter(named.values()))
    if task is None and isinstance(first, Trained) and first.spec.tag == STAND_IN_TASK:
        raise InputError(f"icljax lacks the task that {first.folder} was trained on. Pass a task.")
    task = _task(next(iter(learners))[1].task if task is None else task)
    condition = Prompts(task=task, count=prompts, n=n)  # type: ignore[arg-type]
    for name, entry in named.items():
        for model in entry if isinstance(entry, list) else [entry]:
            if isinstance(model, Trained):
                require_own_data(name, model.spec, task)
    for name, learner in learners:
        require_suited(name, learner, task)
        require_scoring(learner, prompts, task)

    label = (
        getattr(metric, "__name__", "metric")
        if callable(metric)
        else metric or default_metric(task)
    )
    keys = [stream((seed + i) % 2**32, "test") for i in range(seeds)]
    traced = [predictor.traced_parts for each in by_seed.values() for predictor in each]
    memory = explaining_memory("scoring", "the task's points or the model's size")
    with current_code(task, traced, metric), memory:
        others = evaluation.references(task) if references else {}
        others = {name: fitted for name, fitted in others.items() if name not in by_seed}
        predictors = {name: each * (seeds // len(each)) for name, each in by_seed.items()} | others
        metrics = {label: metric} if callable(metric) else [label]
        found = score(predictors, condition, keys, metrics, keep=keep)
    kept = Transcript.of(task, found.kept[""], slice(None) if listed else 0) if keep else None
    return Results(task, found, tuple(others), bool(listed), kept)


def _name(entry: Any) -> str:
    """What results call a predictor that was given no name."""
    entry = entry[0] if isinstance(entry, list | tuple) and entry else entry
    entry = entry.spec.model if isinstance(entry, Trained) else entry
    if isinstance(entry, Learner):
        return kind_of(type(entry))
    return getattr(entry, "__name__", type(entry).__name__)


def audit(task: Task | Plainly, prompts: int = 1024, seed: int = 0) -> Audit:
    """Checks whether a task is worth training on. Print the result, or read its `flags`.

    >>> audit(icljax.tasks.Linear(dim=2, points=5), prompts=64).flags
    []
    """
    with current_code(task := _task(task)):
        return evaluation.audit(task, prompts, seed)


def run(
    config: str | os.PathLike[str] | ConfigDict | Experiment,
    overrides: Mapping[str, Any] | None = None,
    *,
    workdir: str | os.PathLike[str] = "runs",
    scores: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
) -> Report:
    """Runs an experiment, as the command line does.

    >>> report = run("train:smoke", {"task.dim": 2, "model.kind": "least_squares"})
    >>> [(claim["id"], claim["verdict"]) for claim in report.claims]
    [('learns_in_context', 'supported')]

    Args:
      config: A shipped config's name or a file, and optionally `:PRESET`; or a config or an
        experiment that you have made.
      overrides: Values by dotted field.
      workdir: Where models and results are stored.
      scores: Folders with the stored scores of some seeds, which are then not trained or scored.
    """
    _use_cpu_cores()
    if isinstance(config, ConfigDict):
        config = editable_copy(config)
        apply_overrides(config, as_flags(overrides))
    elif isinstance(config, str | os.PathLike):
        config = read_config(os.fspath(config), overrides)
    elif not isinstance(config, Experiment) or overrides:
        raise InputError("config must be a name, a file, a ConfigDict, or an experiment alone.")
    folders = [scores] if isinstance(scores, str | os.PathLike) else scores
    return Report(launch(config, workdir, scores=folders, quiet=True))
