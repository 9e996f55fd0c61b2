"""Predictors that are not JAX's: a function of NumPy arrays, or a scikit-learn estimator."""

import copy
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from icljax.core import InputError, Target
from icljax.core.extras import optional
from icljax.evaluation.conditions import Batch
from icljax.evaluation.predictors import BatchAnswers, Predictor

Context = tuple[np.ndarray, np.ndarray, np.ndarray]  # x, y and x_query.


class Function(Predictor):
    """`function(x[n, d], y[n], x_query[q, d]) -> [q]`, called once for each prompt and each n.

    n starts at 0. Classes are numbered from 0, and the answers may be `[q, classes]` probabilities.
    On a token task, `x` holds the ids so far and `y` the id that followed each.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray, batch: Batch) -> Any:
        """The predictions for one context."""
        try:
            return self.function(x, y, x_query)
        except Exception as error:
            error.add_note(f"It was called with {len(x)} examples. Scoring starts from none.")
            raise

    def predict_all(self, prompts: Sequence[Sequence[Context]], batch: Batch) -> Iterator[Any]:
        """`predict` for each context of each prompt, in turn."""
        for x, y, x_query in itertools.chain(*prompts):
            # Copies, so that a function which edits its arguments harms no other predictor.
            yield self.predict(x.copy(), y.copy(), x_query.copy(), batch)

    def answer(self, batch: Batch) -> BatchAnswers:
        target, (inputs, labels) = batch.condition.task.target, batch.condition.task.scalings
        shape = (*batch.questions.truth.shape[:-1], target.outputs)
        prompts, sizes, queries, truth = jax.tree.map(
            lambda array: array.reshape(-1, *array.shape[2:]), batch.questions
        )
        prompts = target.shown(prompts)
        answers = np.zeros((*truth.shape[:-1], target.outputs), np.float32)
        if batch.questions.by_row:
            sizes, answers = sizes[:, 0], answers.swapaxes(1, 2)
        contexts, places = [list[Context]() for _ in range(batch.wanted)], []
        for i, each in enumerate(contexts):
            x, y = np.asarray(prompts.x[i]), target.plain_labels(np.asarray(prompts.y[i]))
            x, y = inputs.original(x), labels.original(y)
            asked = x[sizes[i], None] if queries is None else inputs.original(queries[i])
            asked = np.broadcast_to(asked, (len(sizes[i]), *asked.shape[-2:]))
            each += [(x[:n], y[:n], asked[s]) for s, n in enumerate(sizes[i][sizes[i] >= 0])]
            places += [(i, s) for s in range(len(each))]
        for place, predicted in zip(places, self.predict_all(contexts, batch), strict=True):
            answers[place] = labels.standard(_checked(target, predicted, answers.shape[2]))
        return answers.reshape(shape)


def _checked(target: Target, predicted: Any, queries: int) -> Float[np.ndarray, "Q E"]:
    try:
        values = np.atleast_1d(np.asarray(predicted)).astype(float, casting="same_kind")
        if len(values) == queries:
            return target.as_answers(values)
    except (TypeError, ValueError):
        pass
    wanted = f"shape {[queries, *target.label_shape]}"
    if target.categorical:
        wanted = f"{queries} class numbers below {target.outputs}, or their probabilities"
    raise InputError(f"a predictor returned {predicted!r:.60}. It must return {wanted}.")


class ScikitLearn(Function):
    """An object with `fit(x, y)` and `predict(x_query)`. A fresh copy is fitted to each context.

    Where a context is too small to fit, the answer is its mean label, or its classes' shares.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator, self._refused = estimator, 0

    @property
    def method(self) -> object:
        return type(self.estimator)

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray, batch: Batch) -> Any:
        target = batch.condition.task.target
        if target.vocabulary:
            raise InputError("an estimator fits rows, and tokens are a sequence. Pass a function.")
        if len(np.unique(y)) >= (2 if target.categorical else 1):
            try:
                return self._fit_and_predict(x, y, x_query, target)
            except ValueError as error:
                if len(x) == max(batch.condition.context_sizes):
                    reason = " ".join(str(error).split())
                    raise InputError(
                        f"{type(self.estimator).__name__} fails on the longest context: {reason}"
                    ) from None
                self._refused = max(self._refused, len(x))
        mean = target.encode(y).sum(axis=0) / max(len(y), 1)
        return np.tile(mean, (len(x_query), 1))

    def _fit_and_predict(self, x: np.ndarray, y: np.ndarray, query: np.ndarray, to: Target) -> Any:
        if hasattr(self.estimator, "get_params"):  # Its clone loses any earlier fit.
            estimator = optional("sklearn.base", "tables").clone(self.estimator)
        else:
            estimator = copy.deepcopy(self.estimator)
        estimator.fit(x, y)
        if not (to.categorical and hasattr(estimator, "predict_proba")):
            return estimator.predict(query)
        return estimator.predict_proba(query) @ to.encode(np.asarray(estimator.classes_))

    def finish(self, name: object) -> None:
        if self._refused:
            logging.getLogger("icljax").warning(
                "%s refused some contexts of up to %d examples. There it is scored as their mean "
                "label.", name, self._refused
            )  # fmt: skip
        self._refused = 0
