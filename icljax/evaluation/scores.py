"""The one container for scores, from which claims, tables and figures select by name."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.core.extras import optional

Curves: TypeAlias = Float[np.ndarray, "seeds *variants units S"]
ByUnit: TypeAlias = Float[np.ndarray, "seeds *variants units"]

_AXES = ("predictor", "condition", "metric")


def late_mean(curves: Curves) -> ByUnit:
    """The mean over the longer half of the contexts."""
    return curves[..., curves.shape[-1] // 2 :].mean(axis=-1, dtype=float)


class Series(NamedTuple):
    """One predictor's scores in one condition, by one metric.

    Attributes:
      sizes: The number of examples in context at each of the S columns.
      unit: What was scored independently, such as "prompts" or "domains".
    """

    values: Curves
    sizes: Sequence[float]
    unit: str = "prompts"

    def grouped(self, size: int) -> "Series":
        """The means of each `size` prompts. Other units, such as domains, stay apart."""
        if size == 1 or self.unit != "prompts" or self.values.shape[-2] % size:
            return self
        *leading, prompts, columns = self.values.shape
        groups = self.values.reshape(*leading, prompts // size, size, columns)
        means = groups.mean(axis=-2, dtype=float).astype(np.float32)
        return Series(means, self.sizes, f"groups of {size} prompts")


class Table(NamedTuple):
    """Rows for `NAME.csv`. A table with a caption also appears on the page, and as `NAME.tex`."""

    rows: list[dict[str, Any]]
    caption: str = ""


@dataclasses.dataclass(eq=False)
class Scores:
    """Scores by predictor, condition, metric, seed, unit and context length.

    Wherever a condition or a metric is left out, it is the first that was scored.

    Attributes:
      series: By `(predictor, condition, metric)`. Conditions may differ in their numbers of units
        and in their context lengths, so these are not one rectangular array.
      seeds: The seed of each row of a series.
      tables: What else a study recorded from its models. A row with a `seed` belongs to that seed.
      notes: Sentences on the method that only the models or their tuning could tell.
      kept: By condition, the questions and answers, if `score` was asked to keep them.
      group_size: How many prompts each unit is the mean of.
    """

    series: dict[tuple[Any, Any, Any], Series] = dataclasses.field(default_factory=dict)
    seeds: tuple[int, ...] = ()
    tables: dict[str, Table] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    kept: dict[Any, Any] = dataclasses.field(default_factory=dict)
    group_size: int = 1

    def _names(self, axis: int) -> list[Any]:
        return list(dict.fromkeys(label[axis] for label in self.series))

    @property
    def predictors(self) -> list[Any]:
        """In the order in which they were scored."""
        return self._names(0)

    @property
    def conditions(self) -> list[Any]:
        """In the order in which they were scored."""
        return self._names(1)

    @property
    def unit(self) -> str:
        """What the first series scored independently. Pass it to a claim as its `unit`."""
        return next(iter(self.series.values())).unit

    def select(self, predictor: Any = None, condition: Any = None, metric: Any = None) -> "Scores":
        """The series with these labels. Each is a name, a list of names, or None for all."""
        series = self.series
        for axis, names in enumerate((predictor, condition, metric)):
            if names is not None:
                wanted = names if isinstance(names, list) else [names]
                series = {label: s for label, s in series.items() if label[axis] in wanted}
        return dataclasses.replace(self, series=series)

    def find(self, predictor: Any, condition: Any = None, metric: Any = None) -> Series:
        """One predictor's scores with their labels."""
        labels = list(self.series)
        for axis, name in enumerate((predictor, condition, metric)):
            if not (found := [label for label in labels if name in (None, label[axis])]):
                raise InputError(unknown(_AXES[axis], name, {str(label[axis]) for label in labels}))
            labels = found
        return self.series[labels[0]]

    def of(self, predictor: Any, condition: Any = None, metric: Any = None) -> Curves:
        """One predictor's scores, as an array of `[seeds, units, context lengths]`."""
        return self.find(predictor, condition, metric).values

    def by_predictor(self, condition: Any = None, metric: Any = None) -> dict[Any, Curves]:
        """`of` for every predictor of a condition."""
        names = self.select(condition=condition).predictors
        return {name: self.of(name, condition, metric) for name in names}

    def mean(self, predictor: Any, condition: Any = None, metric: Any = None) -> ByUnit:
        """`of`, averaged over the context lengths."""
        return self.of(predictor, condition, metric).mean(axis=-1, dtype=float)

    def late(self, predictor: Any, condition: Any = None, metric: Any = None) -> ByUnit:
        """`of`, averaged over the longer half of the contexts."""
        return late_mean(self.of(predictor, condition, metric))

    def last(self, predictor: Any, condition: Any = None, metric: Any = None) -> ByUnit:
        """`of`, with the longest context."""
        return self.of(predictor, condition, metric)[..., -1]

    def to_xarray(self) -> Any:
        """One `xarray.DataArray` over all six axes, with NaN wherever nothing was scored."""
        xarray = optional("xarray", "xarray")
        sizes = sorted({n for series in self.series.values() for n in series.sizes})
        shapes = [series.values.shape for series in self.series.values()]
        if any(len(shape) > 3 for shape in shapes):
            raise InputError("these scores have an axis of recipes. Read them with `of`.")
        axes = {name: self._names(axis) for axis, name in enumerate(_AXES)}
        axes["seed"] = list(self.seeds or range(shapes[0][0]))
        axes |= {"unit": list(range(max(shape[1] for shape in shapes))), "n": sizes}
        array = xarray.DataArray(np.nan, axes, list(axes), name="score")
        for label, (values, columns, _) in self.series.items():
            place = tuple(axes[axis].index(name) for axis, name in zip(_AXES, label, strict=True))
            array.values[place][:, : values.shape[1], np.searchsorted(sizes, columns)] = values
        return array
