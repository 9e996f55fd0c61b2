"""Checking, splitting and standardising a user's recorded datasets."""

import logging
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from icljax.core import Classes, Dataset, InputError
from icljax.core.arrays import numbers
from icljax.core.keys import checked_seed
from icljax.core.limits import checked_count
from icljax.tasks.recorded.task import Recorded

_MIN_GROUPS = 5  # Two to train on, one to tune on, and two for an interval.
_MAX_DEFAULT_POINTS = 256


def _datasets(x: Any, y: Any) -> list[np.ndarray]:
    """Each dataset's rows in float64, with the label last."""
    if not all(isinstance(part, Iterable) and isinstance(part, Sized) for part in (x, y)):
        raise InputError("x must be [datasets, rows, d] and y [datasets, rows], or lists of those.")
    if getattr(x, "ndim", 3) == 2:
        raise InputError(
            f"x must be [datasets, rows, d], not {list(x.shape)}. Cut one table into datasets, "
            "or for a single input pass x[..., None]."
        )
    if len(x) != len(y):
        raise InputError(f"x has {len(x)} datasets and y has {len(y)}. Give each its labels.")
    datasets: list[np.ndarray] = []
    for i, (inputs, labels) in enumerate(zip(x, y, strict=True)):
        dim = datasets[0].shape[1] - 1 if datasets else "d"
        inputs = numbers(f"x[{i}]", inputs, ("rows", dim), missing=True, dtype=float)
        labels = numbers(f"y[{i}]", labels, (len(inputs),), missing=True, dtype=float)
        datasets.append(rows := np.c_[inputs, labels][~np.isnan(labels)])
        if np.isnan(rows).any():
            raise InputError(f"x[{i}] holds NaN in a labelled row. Fill it, or drop that row.")
        if not len(rows):
            raise InputError(f"dataset {i} has no labelled row. Leave it out.")
    return datasets


def _split(groups: Any, count: int, validation: float, test: float, seed: int) -> tuple[Any, Any]:
    """Each dataset's group, numbered in a random order, and its part."""
    import pandas

    what, groups = ("datasets", range(count)) if groups is None else ("groups", groups)
    if (shape := np.shape(groups)) != (count,):
        raise InputError(
            f"groups must have one name for each of {count} datasets, not {list(shape)}."
        )
    codes, names = pandas.factorize(np.asarray(groups, object), sort=True)
    if (codes < 0).any():
        raise InputError(f"dataset {codes.argmin()} has no group. Give it one, or leave it out.")
    if len(names) < _MIN_GROUPS:
        raise InputError(
            f"{len(names)} {what} are too few to split into training, validation and test. Pass "
            f"at least {_MIN_GROUPS}{', or no groups' * (what == 'groups')}."
        )
    if not (min(validation, test) > 0 and validation + test < 1):
        raise InputError("validation and test must be shares above 0, which sum to under 1.")
    tuned, tested = max(1, round(validation * len(names))), max(2, round(test * len(names)))
    if tuned + tested >= len(names):
        raise InputError(f"validation and test leave no {what} to train on. Lower them.")
    group = np.random.default_rng(checked_seed(seed)).permutation(len(names))[codes]
    return group, 2 - np.searchsorted([tested, tested + tuned], group, side="right")


def from_arrays(
    x: Any,
    y: Any,
    groups: Any = None,
    *,
    points: int | None = None,
    classes: int = 0,
    shuffle: bool = False,
    validation: float = 0.2,
    test: float = 0.2,
    seed: int = 0,
) -> Recorded:
    """A task whose prompts come from recorded datasets, such as patients, sensors or users.

    They are split once, by group if there are groups. Training draws from one part, tuning from
    another, and scoring from the third. Learners see columns that are standardised by the training
    part. `predict`, and any function or estimator that you score, work in your own units.

    >>> x = np.random.default_rng(0).normal(size=(40, 8, 2))
    >>> task = from_arrays(x, x.sum(axis=-1), groups=np.arange(40) // 4)
    >>> icljax.evaluate(lambda x, y, q: q.sum(axis=-1), task).difference("mean", "<lambda>")[3:]
    ('groups', 2)

    Args:
      x: `[datasets, rows, d]`, or a list of `[rows, d]` arrays that may differ in length.
      y: `[datasets, rows]`, or such a list. A row whose label is NaN is dropped, as padding.
      groups: A name for each dataset's group, such as its hospital. Groups are the task's domains.
      points: The rows of a prompt. By default, as many as 9 in 10 datasets have, up to 256.
        Shorter datasets are trained on, but not tuned on or scored.
      classes: How many classes the labels are, numbered from 0; or 0 for regression.
      shuffle: Takes a dataset's rows in a random order. By default a prompt is a stretch of
        consecutive rows, so that a series is never predicted from its future.
      validation: The share of the groups, or else of the datasets, to tune on.
      test: The share to score on.
      seed: Decides the split.
    """
    datasets = _datasets(x, y)
    group, part = _split(groups, len(datasets), validation, test, seed)
    rows, length = np.concatenate(datasets), np.array([len(rows) for rows in datasets])
    trained_on = rows[np.repeat(part, length) == 0]
    means, deviations = trained_on.mean(0), np.where(np.ptp(trained_on, 0), trained_on.std(0), 1)
    if checked_count("classes", classes, 0):
        Classes(classes).encode(rows[:, -1])  # Refuses any other label.
        means[-1], deviations[-1] = 0, 1
    rows, order = ((rows - means) / deviations).astype(np.float32), np.argsort(group, kind="stable")
    each = {"start": length.cumsum() - length, "length": length, "group": group, "part": part}
    each = {name: values[order].astype(np.int32) for name, values in each.items()}
    usual = np.quantile(length, 0.1, method="lower").clip(2, _MAX_DEFAULT_POINTS)
    task = Recorded(
        data=Dataset.of({"x": rows[:, :-1], "y": rows[:, -1]} | each),
        means=tuple(means),
        deviations=tuple(deviations),
        dim=len(means) - 1,
        points=usual if points is None else points,
        classes=classes,
        grouped=groups is not None,
        shuffle=shuffle,
    )
    for name in ("train", "validation", "test"):
        _ = task.data_part(name).domain_list  # Refuses a part with too few long datasets.
    if short := int(((length < task.points) & (part > 0)).sum()):
        logging.getLogger("icljax").warning(
            "%d held-out datasets have under %d rows, so they are not scored.", short, task.points
        )
    return task
