"""The evaluator. Curves, agreement, unseen domains and episodes are all calls of `score`."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import InputError, Learner, Task, stream
from icljax.core.shapes import Key, Params
from icljax.core.targets import Metric
from icljax.evaluation.conditions import Condition, Prompts, Questions
from icljax.evaluation.identity import require_pure
from icljax.evaluation.metrics import Measure, default_metric, measure_named, relative_to
from icljax.evaluation.predictors import Fitted, Model, Predictor, untrained
from icljax.evaluation.python_predictors import Function, ScikitLearn
from icljax.evaluation.scores import Scores, Series, Table
from icljax.runtime.edits import current_code
from icljax.runtime.limits import require_memory
from icljax.runtime.programs import Program

Name = TypeVar("Name", bound=Hashable)
Metrics: TypeAlias = Sequence[str] | Mapping[Any, str | Metric | Measure]

_SHARES = "The share of answers that were {}. Each is scored as its context's mean label."
_ZERO = object()  # Stands for the predictor that relative scores are divided by.


class Kept(NamedTuple):
    """One condition's questions, and each predictor's answers. Arrays start with the seeds."""

    questions: Questions
    answers: dict[Any, Float[np.ndarray, "seeds *variants prompts S Q E"]]


def seed_keys(seeds: int | Sequence[int], split: str = "test") -> list[Key]:
    """A key for each seed's own questions. Each `split` has others, and none is training's.

    `seeds` lists the seeds, or counts those from 0.
    """
    return [stream(seed, split) for seed in (seeds if np.ndim(seeds) else range(seeds))]  # type: ignore[arg-type, union-attr]


def bytes_to_keep(condition: Condition, series: int, answers: int = 0) -> int:
    """One seed's memory for some series of scores, and for the kept answers of some predictors."""
    task, sizes = condition.task, len(condition.context_sizes)
    queries = condition.queries if isinstance(condition, Prompts) and condition.sizes else 1
    numbers = answers and task.dim + (2 + answers) * task.target.outputs
    rows = (task.most_scored or sizes) * queries * condition.prompts_per_unit
    return 4 * condition.units[1] * (sizes * series + rows * numbers)


def as_predictor(entry: Any) -> Predictor:
    """The predictor that a model, a learner, an estimator or a function stands for."""
    if isinstance(entry, Predictor):
        return entry
    if isinstance(getattr(entry, "learner", None), Learner) and hasattr(entry, "params"):
        entry = entry.learner, entry.params
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], Learner):
        learner, params = entry[0].unwrapped(entry[1]) if entry[0].reads_text else entry
        return learner.as_predictor(params) if learner.reads_text else Model(learner, params)  # type: ignore[union-attr]
    if isinstance(entry, Learner) and not entry.trainable:
        return Model(*untrained(entry))
    if isinstance(entry, type):
        raise InputError(f"cannot score a class. Make one, as in {entry.__name__}(...).")
    if hasattr(entry, "fit") and hasattr(entry, "predict"):
        return ScikitLearn(entry)
    if callable(entry):
        return Function(entry)
    raise InputError(
        f"cannot score a {type(entry).__name__}. Pass what icljax.train gives, a learner with "
        "nothing to train, (learner, params), a scikit-learn estimator or a function."
    )


def score(
    predictors: Mapping[Any, Any],
    conditions: Condition | Mapping[Any, Condition],
    keys: Sequence[Key],
    metrics: Metrics | None = None,
    *,
    keep: bool = False,
) -> Scores:
    """Scores every predictor on the same questions, in each condition and for each seed.

    >>> from icljax.learners import LeastSquares
    >>> from icljax.tasks import Linear
    >>> task = Linear(dim=2, points=5)
    >>> predictors = {"ols": LeastSquares(task=task), "one": lambda x, y, q: np.ones(len(q))}
    >>> scores = score(predictors, Prompts(task=task, count=8), seed_keys(3))
    >>> scores.of("ols").shape, bool(scores.of("ols")[..., 4].max() < 1e-6)
    ((3, 8, 5), True)

    Args:
      predictors: By name, anything that `icljax.evaluate` takes, or a `Predictor`. A list holds
        one for each seed.
      conditions: One, or several by name.
      keys: One for each seed. It decides that seed's questions, in every condition.
      metrics: Names of the task's metrics, or by name any of those, functions of
        `(answers, labels)` and `Measure`s. The default is the task's first.
      keep: Whether to keep the questions and the answers.
    """
    conditions = conditions if isinstance(conditions, Mapping) else {"": conditions}
    if not all(isinstance(condition, Condition) for condition in conditions.values()):
        raise InputError("conditions must say what to ask, as Prompts(task=task, count=64) does.")
    if isinstance(keys, int):
        raise InputError(f"keys must be a key for each seed. Pass seed_keys({keys}).")
    by_seed = {name: _for_each_seed(name, entry, len(keys)) for name, entry in predictors.items()}
    traced = [predictor.traced_parts for seeds in by_seed.values() for predictor in seeds]
    scores = Scores()
    with current_code(traced, conditions, metrics):
        for label, condition in conditions.items():
            require_pure(condition.task)
            measures = _measures(condition.task, metrics)
            needed = bytes_to_keep(condition, len(by_seed) * len(measures), len(by_seed) * keep)
            require_memory(len(keys) * needed, "keeping the scores", "prompts", on_host=True)
            runs = []
            for i, key in enumerate(keys):
                of_seed = {name: each[i] for name, each in by_seed.items()}
                runs.append(_score_seed(of_seed, key, condition, measures, keep))
            marks, questions, answers = (_stacked(parts) for parts in zip(*runs, strict=True))
            for (name, metric), values in marks.items():
                series = Series(values, condition.context_sizes, condition.units[0])
                scores.series[name, label, metric] = series
            for name, each in by_seed.items():
                shares = _finish(name, each, any(np.isnan(marks[name, m]).any() for m in measures))
                for kind, share in shares.items():
                    table = scores.tables.setdefault(kind, Table([], _SHARES.format(kind)))
                    table.rows.append({"learner": name, "condition": label, "share": share})
            if keep:
                scores.kept[label] = Kept(questions, answers)
    return scores


def _stacked(by_seed: Sequence[Any]) -> Any:
    """Each seed's arrays as one. A dict keeps its order, which `jax.tree.map` would sort."""
    if isinstance(by_seed[0], dict):
        return {label: np.stack([arrays[label] for arrays in by_seed]) for label in by_seed[0]}
    return jax.tree.map(lambda *arrays: np.stack(arrays), *by_seed)


def _finish(name: Any, seeds: Sequence[Predictor], has_nan: bool) -> dict[str, float]:
    shares = [predictor.finish(name) or {} for predictor in dict.fromkeys(seeds)]
    if has_nan and all(isinstance(predictor, Function) for predictor in seeds):
        log = logging.getLogger("icljax")
        log.warning("%s has NaN scores. Check its answers, also with no examples.", name)
    return {kind: float(np.mean([each[kind] for each in shares])) for kind in shares[0]}


def _for_each_seed(name: Any, entry: Any, seeds: int) -> list[Predictor]:
    if not isinstance(entry, list):
        return [as_predictor(entry)] * seeds
    if len(entry) != seeds:
        raise InputError(f"{name} lists {len(entry)} models for {seeds} seeds. Give one for each.")
    predictors = list(map(as_predictor, entry))
    if len({predictor.method for predictor in predictors}) > 1:
        raise InputError(f"{name}: a list holds the seeds of one method. Pass rivals in a dict.")
    return predictors


def _measures(task: Task, metrics: Metrics | None) -> dict[Any, Measure]:
    if not isinstance(metrics, Mapping):
        names = [metrics] if isinstance(metrics, str) else metrics or [default_metric(task)]
        metrics = {name: name for name in names}
    found = {k: measure_named(task, m) if isinstance(m, str) else m for k, m in metrics.items()}
    return {name: m if isinstance(m, Measure) else Measure(m) for name, m in found.items()}


def _score_seed(
    predictors: Mapping[Any, Predictor],
    key: Key,
    condition: Condition,
    measures: Mapping[Any, Measure],
    keep: bool,
) -> tuple[dict[tuple[Any, Any], np.ndarray], Questions | None, dict[Any, np.ndarray]]:
    """Scores by predictor and metric, then the questions and answers if they are kept."""
    marks, asked, given = defaultdict(list), [], defaultdict(list)
    for number, batch in enumerate(condition.batches(key)):
        for predictor in predictors.values() if number == 0 else ():
            predictor.require_no_leak(batch)
        answers = {name: predictor.answer(batch) for name, predictor in predictors.items()}
        counted = (batch.questions.sizes >= 0,) if batch.questions.by_row else ()
        for label, (metric, against, relative) in measures.items():
            labels = batch.questions.truth if against is None else answers[against]
            zero = {_ZERO: np.zeros_like(labels)} if relative else {}
            for name, answer in (answers | zero).items():
                marked = _marker(metric, bool(counted))(answer, labels, *counted)
                marks[name, label].append(_wanted(marked, batch.wanted, -3))
        if keep:
            unpadded = functools.partial(_wanted, count=batch.wanted)
            asked.append(jax.tree.map(unpadded, batch.questions))
            for name, answer in answers.items():
                given[name].append(unpadded(answer, axis=-5))

    def by_unit(name: Any, label: Any) -> np.ndarray:
        rows = np.concatenate(marks[name, label], axis=-2)
        units = rows.reshape(*rows.shape[:-2], condition.units[1], -1, rows.shape[-1])
        means = units.mean(axis=-2, dtype=float).astype(rows.dtype)
        relative = measures[label].relative and name is not _ZERO
        return relative_to(means, by_unit(_ZERO, label)) if relative else means

    scores = {(name, label): by_unit(name, label) for name in predictors for label in measures}
    questions = jax.tree.map(lambda *parts: np.concatenate(parts), *asked) if keep else None
    return scores, questions, {name: np.concatenate(parts, -4) for name, parts in given.items()}


def _wanted(array: Any, count: int, axis: int = 0) -> np.ndarray:
    """Joins the axes of groups and prompts, which start at `axis`, and drops the padding."""
    array, axis = np.asarray(array), axis % np.ndim(array)
    joined = array.reshape(*array.shape[:axis], -1, *array.shape[axis + 2 :])
    return joined.take(range(count), axis)


@functools.lru_cache(maxsize=128)
def _marker(metric: Metric, masked: bool) -> Callable[..., Array]:
    def prompt(answers: Array, labels: Array, counted: Array | None = None) -> Float[Array, "S"]:
        sizes, queries, _ = labels.shape
        try:
            rows = metric(*(array.reshape(sizes * queries, -1) for array in (answers, labels)))
        except jax.errors.JAXTypeError:
            raise InputError(
                "a metric is compiled, so it must use jax.numpy, and no `if` on values."
            ) from None
        if jnp.shape(rows) != (sizes * queries,):
            raise InputError(f"a metric must give one score a row, not {list(jnp.shape(rows))}.")
        return rows.reshape(sizes, queries).mean(axis=1, where=counted)

    return Program(jnp.vectorize(prompt, signature="(s,q,e),(s,q,f)" + ",(s,q)" * masked + "->(s)"))


def compare(
    learners: Mapping[Name, Fitted],
    task: Task,
    key: Key,
    prompts: int,
    metric: Metric | None = None,
) -> dict[Name, Float[np.ndarray, "prompts N"]]:
    """`score` for one seed's curves, by `metric` or else by `task.metric`."""
    scores = score(learners, Prompts(task=task, count=prompts), [key], {"": metric or task.metric})
    return {name: values[0] for name, values in scores.by_predictor().items()}


def curves(
    learner: Learner, params: Params, key: Key, prompts: int, task: Task | None = None
) -> Float[np.ndarray, "prompts N"]:
    """`compare` for one learner; by default, on its own task."""
    return compare({0: (learner, params)}, task or learner.task, key, prompts)[0]
