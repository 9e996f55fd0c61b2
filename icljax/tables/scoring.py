"""Estimators on the same random splits of a real table."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax import tables
from icljax.core.shapes import Outputs
from icljax.core.targets import accuracy, squared_error
from icljax.evaluation import Prompts, score, seed_keys
from icljax.runs import Trained
from icljax.tasks import RealTable

MAX_QUERIES = 1024


def auc(logits: Outputs, y: Outputs) -> Float[Array, "N"]:
    """Each row's part in the area under the ROC curve: the mean of these is that area.

    It is each class against the rest, averaged over the classes that the rows have. Rows of one
    class give a half.
    """
    others = jnp.where(jnp.eye(y.shape[1]) > 0, -jnp.inf, logits[:, None])
    odds, counts = logits - jax.nn.logsumexp(others, axis=-1), y.sum(axis=0)
    lead = (odds * y).sum(axis=1, keepdims=True) - odds[:, y.argmax(axis=1)].T
    wins = jnp.where(jnp.abs(lead) < 1e-5, 0.5, lead > 0)  # Rounding must not break a tie.
    share = jnp.nan_to_num(wins.mean(axis=1, where=y @ y.T == 0), nan=0.5)
    return share * len(y) / (y @ counts * (counts > 0).sum())


def _covered(ends: Outputs, y: Outputs) -> Float[Array, "N"]:
    return 1.0 * (y <= ends)[:, 0]


def _with_text(x: np.ndarray, text: tuple[int, ...]) -> Any:
    import pandas

    frame = pandas.DataFrame(x)
    for i in text:
        frame[i] = frame[i].map("level {:09.0f}".format, na_action="ignore")
    return frame


def estimator(model: Trained, task: RealTable) -> Any:
    """A trained model, which meets text as text. So it knows only its training rows' levels."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    adapted = (tables.Classifier if task.target.categorical else tables.Regressor)(model)
    return make_pipeline(
        FunctionTransformer(_with_text, kw_args={"text": task.text or ()}), adapted
    )


def baselines(task: RealTable) -> dict[str, Any]:
    """At scikit-learn's defaults, on imputed and standardised numbers and one-hot text."""
    from sklearn import compose, ensemble, impute, linear_model, neighbors, preprocessing
    from sklearn.pipeline import make_pipeline

    kind = "Classifier" if task.target.categorical else "Regressor"
    # More iterations only let the same fit converge.
    logistic = {"logistic_regression": linear_model.LogisticRegression(max_iter=1000)}
    learners = (logistic if task.target.categorical else {"ridge": linear_model.Ridge()}) | {
        "nearest_neighbours": getattr(neighbors, f"KNeighbors{kind}")(),
        "random_forest": getattr(ensemble, f"RandomForest{kind}")(random_state=0),
        "gradient_boosting": getattr(ensemble, f"GradientBoosting{kind}")(random_state=0),
    }
    filled = impute.SimpleImputer(strategy="median", keep_empty_features=True)
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), list(task.text or ())),
        remainder=make_pipeline(filled, preprocessing.StandardScaler()),
        sparse_threshold=0,
    )
    return {name: make_pipeline(columns, learner) for name, learner in learners.items()}


def _splits(task: RealTable, rows: int, count: int) -> Prompts:
    """Random splits into `rows` training rows, and the rest as queries."""
    queries = min(task.points - rows, MAX_QUERIES)
    return Prompts(task=task, count=count, sizes=(rows,), queries=queries)


def table_scores(
    models: Mapping[str, Sequence[Trained]],
    rivals: Mapping[str, Any],
    task: RealTable,
    rows: int,
    splits: int,
) -> dict[tuple[str, str], Float[np.ndarray, "seeds"]]:
    """By learner and metric, each seed's mean over some splits, which are the same for all."""
    metrics: dict[str, Any] = {"auc": auc, "accuracy": accuracy}
    if not task.target.categorical:
        metrics = {"relative_error": squared_error}  # A table's labels have variance 1.
    each = {(name, i): estimator(m, task) for name in models for i, m in enumerate(models[name])}
    found = score({**each, **rivals}, _splits(task, rows, splits), seed_keys(1), metrics)  # type: ignore[dict-item]
    seeds = range(len(each) // len(models))
    return {
        (name, metric): np.array(
            [found.of(name if name in rivals else (name, i), "", metric).mean() for i in seeds],
            float,
        )
        for metric in metrics
        for name in (*models, *rivals)
    }


def coverage(model: Trained, task: RealTable, rows: int, splits: int, level: float) -> float:
    """The share of the labels that fall in the model's central intervals."""

    def end(side: int, x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
        fitted = estimator(model, task).fit(x, y)
        return fitted[-1].predict_interval(fitted[0].transform(queries), level)[:, side]

    ends = {side: functools.partial(end, side) for side in (0, 1)}
    below = score(ends, _splits(task, rows, splits), seed_keys(1), {"covered": _covered})
    return float(np.mean(below.of(1) - below.of(0)))
