"""The evaluator. Curves, agreement, unseen domains and episodes are all calls of `score`."""

import dataclasses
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
from icljax.core.errors import unknown
from icljax.core.shapes import Key, Params
from icljax.core.targets import Metric
from icljax.evaluation.conditions import Condition, Prompts, Questions
from icljax.evaluation.metrics import Measure, default_metric, measure_named, relative_to
from icljax.evaluation.predictors import Fitted, Model, Predictor, untrained
from icljax.evaluation.python_predictors import Function, ScikitLearn
from icljax.runtime.edits import current_code
from icljax.runtime.programs import Program

Name = TypeVar("Name", bound=Hashable)
Values: TypeAlias = Float[np.ndarray, "seeds *variants units S"]
Metrics: TypeAlias = Sequence[str] | Mapping[Any, Metric | Measure]

_ZERO = object()  # Stands for the predictor that relative scores are divided by.


class Kept(NamedTuple):
    """One condition's questions, and each predictor's answers. Arrays start with the seeds."""

    questions: Questions
    answers: dict[Any, Float[np.ndarray, "seeds *variants prompts S Q E"]]


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """What `score` measured.

    Attributes:
      values: By `(predictor, condition, metric)`, an array of `[seeds, units, context sizes]`.
        A unit is a prompt or a domain. The condition's `context_sizes` label the last axis.
      kept: By condition, the questions and answers, if `score` was asked to keep them.
    """

    conditions: Mapping[Any, Condition]
    values: Mapping[tuple[Any, Any, Any], Values]
    kept: Mapping[Any, Kept]

    def of(self, predictor: Any, condition: Any = None, metric: Any = None) -> Values:
        """One predictor's scores; by default, in the first condition and by the first metric."""
        labels = list(self.values)
        asked = {"predictor": predictor, "condition": condition, "metric": metric}
        for axis, (what, name) in enumerate(asked.items()):
            known = [label[axis] for label in labels]
            if name is not None and name not in known:
                raise InputError(unknown(what, name, set(map(str, known))))
            labels = [label for label in labels if name in (None, label[axis])]
        return self.values[labels[0]]

    def by_predictor(self, condition: Any = None, metric: Any = None) -> dict[Any, Values]:
        """`of` for every predictor."""
        names = dict.fromkeys(name for name, *_ in self.values)
        return {name: self.of(name, condition, metric) for name in names}


def seed_keys(seeds: int, split: str = "test") -> list[Key]:
    """A key for each seed's own questions. Each `split` has others, and none is training's."""
    return [stream(seed, split) for seed in range(seeds)]


def as_predictor(entry: Any) -> Predictor:
    """The predictor that a model, a learner, an estimator or a function stands for."""
    if isinstance(entry, Predictor):
        return entry
    if isinstance(getattr(entry, "learner", None), Learner) and hasattr(entry, "params"):
        return Model(entry.learner, entry.params)
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], Learner):
        return Model(*entry)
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
      metrics: Names of the task's metrics, or by name functions of `(answers, labels)` and
        `Measure`s. The default is the task's first.
      keep: Whether to keep the questions and the answers.
    """
    conditions = conditions if isinstance(conditions, Mapping) else {"": conditions}
    by_seed = {name: _for_each_seed(name, own, len(keys)) for name, own in predictors.items()}
    traced = [predictor.traced_parts for seeds in by_seed.values() for predictor in seeds]
    with current_code(traced, conditions, metrics):
        return _score(by_seed, conditions, keys, metrics, keep)


def _score(
    by_seed: Mapping[Any, Sequence[Predictor]],
    conditions: Mapping[Any, Condition],
    keys: Sequence[Key],
    metrics: Metrics | None,
    keep: bool,
) -> Scores:
    values: dict[tuple[Any, Any, Any], Values] = {}
    kept = {}
    for label, condition in conditions.items():
        measures = _measures(condition.task, metrics)
        runs = [
            _score_seed(
                {n: own[seed] for n, own in by_seed.items()}, condition, key, measures, keep
            )
            for seed, key in enumerate(keys)
        ]
        for name, own in by_seed.items():
            for predictor in dict.fromkeys(own):
                predictor.finish(name)
            values |= {(name, label, m): np.stack([r[0][name, m] for r in runs]) for m in measures}
            if any(np.isnan(values[name, label, m]).any() for m in measures) and all(
                isinstance(predictor, Function) for predictor in own
            ):
                logging.getLogger("icljax").warning(
                    "%s has NaN scores. Check its answers, also with no examples.", name
                )
        if keep:
            questions = jax.tree.map(lambda *seeds: np.stack(seeds), *(r[1] for r in runs))
            kept[label] = Kept(questions, {n: np.stack([r[2][n] for r in runs]) for n in by_seed})
    return Scores(conditions, values, kept)


def _for_each_seed(name: Any, entry: Any, seeds: int) -> list[Predictor]:
    if not isinstance(entry, list):
        return [as_predictor(entry)] * seeds
    if len(entry) != seeds:
        raise InputError(f"{name} lists {len(entry)} models for {seeds} seeds. Give one for each.")
    own = list(map(as_predictor, entry))
    if len({predictor.method for predictor in own}) > 1:
        raise InputError(f"{name}: a list holds the seeds of one method. Pass rivals in a dict.")
    return own


def _measures(task: Task, metrics: Metrics | None) -> dict[Any, Measure]:
    if isinstance(metrics, Mapping):
        return {name: m if isinstance(m, Measure) else Measure(m) for name, m in metrics.items()}
    names = [metrics] if isinstance(metrics, str) else metrics or [default_metric(task)]
    return {name: measure_named(task, name) for name in names}


def _score_seed(
    predictors: Mapping[Any, Predictor],
    condition: Condition,
    key: Key,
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
            for name, own in (
                answers | ({_ZERO: np.zeros_like(labels)} if relative else {})
            ).items():
                marked = _marker(metric, bool(counted))(own, labels, *counted)
                marks[name, label].append(_wanted(marked, batch.wanted, -3))
        if keep:
            asked.append(
                jax.tree.map(functools.partial(_wanted, count=batch.wanted), batch.questions)
            )
            for name, own in answers.items():
                given[name].append(_wanted(own, batch.wanted, -5))
    scores = {}
    for labelled, parts in marks.items():
        rows = np.concatenate(parts, axis=-2)
        units = rows.reshape(*rows.shape[:-2], condition.count, -1, rows.shape[-1])
        scores[labelled] = units.mean(axis=-2, dtype=float).astype(rows.dtype)
    for name, label in [(n, m) for n in predictors for m in measures if measures[m].relative]:
        scores[name, label] = relative_to(scores[name, label], scores[_ZERO, label])
    questions = jax.tree.map(lambda *parts: np.concatenate(parts), *asked) if keep else None
    return scores, questions, {name: np.concatenate(own, axis=-4) for name, own in given.items()}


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
            rows = metric(*(own.reshape(sizes * queries, -1) for own in (answers, labels)))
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
