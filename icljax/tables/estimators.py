"""Trained in-context learners as scikit-learn estimators. `fit` only stores the table."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from icljax.core import Density, InputError
from icljax.runs import Trained, load
from icljax.tables.columns import Columns, Scale
from icljax.tables.imputation import completions, widening
from icljax.tables.subsets import class_shares, require_within_limits, subsets, without_copies

_ANY_CELLS: dict[str, Any] = {"dtype": None, "ensure_all_finite": False}


@functools.cache
def shipped(name: str) -> Trained:
    """The "classifier" or the "regressor" that comes with icljax."""
    return load(Path(__file__).with_name("weights") / name)


class _InContext(BaseEstimator):
    _role: ClassVar[str]
    labels_: np.ndarray

    def __init__(self, model: Trained | str | os.PathLike[str] | None = None) -> None:
        self.model = model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _trained(self) -> Trained:
        model = shipped(self._role) if self.model is None else self.model
        model = load(model) if isinstance(model, str | os.PathLike) else model
        if not isinstance(model, Trained):
            raise InputError("model must be what icljax.train gives, or the folder of one.")
        if model.spec.task.target.categorical != (self._role == "classifier"):
            raise InputError(f"the model is not a {self._role}. Pass one, or leave model out.")
        return model

    def _frame(self, X: Any, reset: bool) -> pandas.DataFrame:
        """A frame keeps each column's own type. Any other X passes scikit-learn's checks."""
        if isinstance(X, pandas.DataFrame) and not X.empty:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = np.array(X, object) if isinstance(X, list) else X  # NumPy would turn NaN into text.
        return pandas.DataFrame(validate_data(self, X, reset=reset, **_ANY_CELLS))

    def _store(self, X: Any, y: Any) -> np.ndarray:
        """Keeps the cells, and gives the checked labels."""
        self.__dict__.pop("labels_", None)  # A refused table must not leave it half fitted.
        frame = self._frame(X, reset=True)
        require_within_limits(*frame.shape)
        if y is not None and pandas.isna(np.asarray(y, object)).any():
            raise InputError("y holds NaN or other missing labels. Drop those rows.")
        self.model_, self.columns_ = self._trained(), Columns(frame)
        cells, y = check_X_y(self.columns_.encode(frame), y, estimator=self, **_ANY_CELLS)
        kept = without_copies(cells, pandas.factorize(y)[0])
        self.cells_ = cells[kept]
        return y[kept]

    def _queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "labels_")
        return self.columns_.encode(self._frame(X, reset=False))

    def _keep(self, labels: np.ndarray, classes: int = 0) -> None:
        limit = self.model_.spec.task.target.outputs
        self.subsets_, self.labels_ = subsets(self.cells_, labels, classes, limit), labels

    def _answers(self, queries: np.ndarray, method: str, used: Any = None) -> Iterator[Any]:
        """Each subset's answers for each imputation of each query. `used` is a mask of the rows."""
        for rows, columns, codes in self.subsets_:
            rows = rows if used is None else rows[used[rows]]
            cells, labels = self.cells_[rows][:, columns], self.labels_[rows]
            labels = labels if codes is None else codes[labels]
            coded = labels[:, None] if codes is None else labels[:, None] == np.unique(labels)
            filled, chosen = completions(cells, coded, queries[:, columns])
            found = getattr(self.model_, method)(cells, labels, filled)
            yield jax.tree.map(lambda part, chosen=chosen: part[chosen].astype(float), found)


class Classifier(ClassifierMixin, _InContext):
    """Classifies from up to 20,000 training rows, 1,000 columns and 100 classes.

    Cells may be numbers, text, dates or missing, and need no scaling.

    Args:
      model: A trained model or its folder. By default, the one that comes with icljax.
    """

    _role = "classifier"

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Stores the training rows, which `predict` reads in context."""
        check_classification_targets(y := self._store(X, y))
        classes, labels = np.unique(y, return_inverse=True)
        require_within_limits(0, 0, len(classes))
        self.classes_ = classes
        self._keep(labels, len(classes))
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "Q classes"]:
        """The probability of each of `classes_`."""
        answers = [each.mean(axis=1) for each in self._answers(self._queries(X), "predict")]
        return class_shares(answers, [subset.codes for subset in self.subsets_])  # type: ignore[misc]

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class Regressor(RegressorMixin, _InContext):
    """Predicts a label's distribution from up to 20,000 training rows and 1,000 columns.

    Cells may be numbers, text, dates or missing, and need no scaling.

    Args:
      model: A trained model or its folder. By default, the one that comes with icljax.
    """

    _role = "regressor"

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Stores the training rows, which `predict` reads in context."""
        labels = self._store(X, y)
        try:
            labels = labels.astype(float)
        except ValueError:
            raise InputError("y holds text. Pass numbers, or use Classifier.") from None
        self.scale_ = Scale.of(labels)
        self._keep(self.scale_(labels))
        return self

    def predict(self, X: Any) -> Float[np.ndarray, "Q"]:
        """The mean."""
        means = np.mean([a.mean(axis=1) for a in self._answers(self._queries(X), "predict")], 0)
        size = self.scale_.size * self.labels_.any()  # Equal labels predict themselves.
        return means * size + self.scale_.centre

    def predict_distribution(self, X: Any) -> Density:
        """Each label's distribution, with `mean`, `variance`, `quantile` and `log_density`."""
        queries = self._queries(X)
        logs, means, deviations = found = self._distribution(queries)
        factors = widening(self.cells_, self.labels_, queries, self._distribution)[:, None]
        centres = found.mean[:, None]
        widened = Density(logs, centres + factors * (means - centres), factors * deviations)
        return widened.scaled(self.scale_.size, self.scale_.centre)

    def _distribution(self, queries: np.ndarray, used: Any = None) -> Density:
        """One mixture of every subset's and every imputation's."""
        each = [
            (logs - np.log(logs.shape[1] * len(self.subsets_)), *others)
            for logs, *others in self._answers(queries, "predict_distribution", used)
        ]
        return Density(*(np.hstack(p).reshape(len(queries), -1) for p in zip(*each, strict=True)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Float[np.ndarray, "Q 2"]:
        """The ends of the central interval that should hold this share of the labels."""
        if not 0 < coverage < 1:
            raise InputError(f"coverage must lie between 0 and 1, as 0.9 does, not {coverage}.")
        return self.predict_distribution(X).quantile([(1 - coverage) / 2, (1 + coverage) / 2])
