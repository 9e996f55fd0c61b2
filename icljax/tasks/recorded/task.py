"""Prompts from recorded datasets, such as those of patients or sensors, and from one real table."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Dataset, FieldError, InputError, Sample, TableTask, register
from icljax.core.scaling import Scaling
from icljax.core.shapes import Domain, Index, Inputs, Key, Vector
from icljax.core.task import PARTS, DomainList, Part


class Group(NamedTuple):
    """`size` datasets of a group, from number `first` on and round again."""

    number: Index
    first: Index
    size: Index


@register("recorded")
class Recorded(TableTask):
    """A prompt is `points` rows of one dataset, and a domain is a group. See `from_arrays`.

    Every group is drawn equally often, and so is every dataset of a group.

    Attributes:
      data: The standardised rows "x" and "y", and each dataset's "start", "length", "group" and
        "part". A stored model has only their hash.
      means: Of each input and then of the label, in the user's units. So are the `deviations`.
      columns: The names of the inputs, if they came from a file.
      part: None draws for training. A named part draws only datasets of `points` rows or more.
    """

    data: Dataset = ""  # type: ignore[assignment]
    means: tuple[float, ...] | None = None
    deviations: tuple[float, ...] | None = None
    columns: tuple[str, ...] | None = None
    grouped: bool = False
    shuffle: bool = False
    part: Part | None = None

    def check(self) -> None:
        super().check()
        if not (self.data and self.means):
            raise FieldError("data", "is empty. Use icljax.tasks.from_arrays, or the kind 'csv'.")
        if self.noise or self.dim != len(self.means) - 1:
            raise FieldError("noise" if self.noise else "dim", "is that of the data. Leave it out.")

    @property
    def references(self) -> tuple[str, ...]:
        if self.classes:
            return ("logistic_regression", "nearest_neighbours", "mean")
        return ("empirical_bayes", "affine_ridge", "mean")

    @property
    def metric_name(self) -> str:
        return super().metric_name if self.classes else "normalised_error"

    @property
    def scalings(self) -> tuple[Scaling, Scaling]:
        means, deviations = np.array(self.means), np.array(self.deviations)
        labels = Scaling() if self.classes else Scaling(means[-1], deviations[-1])
        return Scaling(means[:-1], deviations[:-1]), labels

    def data_part(self, part: Part | None = None) -> "Recorded":
        part = part or self.part or "test"
        return self if part == self.part else self.replace(part=part)

    @functools.cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The datasets in use, group by group, and where each group starts and its size."""
        if not isinstance(self.data, Dataset):
            raise InputError("a stored model lacks its recorded datasets. Pass their task.")
        data, part = self.data.on_host, self.part or "train"
        long_enough = data["length"] >= (self.points if self.part else 1)
        members = np.flatnonzero((data["part"] == PARTS.index(part)) & long_enough)
        _, starts, sizes = np.unique(data["group"][members], return_index=True, return_counts=True)
        if len(sizes) < 1 + (part == "test"):
            raise InputError(
                f"{len(sizes)} {self._unit} of the {part} part have {self.points} rows in one "
                "dataset, which is too few. Lower points."
            )
        order = np.argsort(sizes < 2, kind="stable")
        return members, starts[order], sizes[order]

    @property
    def _unit(self) -> str:
        return "groups" if self.grouped else "datasets"

    def _group(self, number: Index) -> Group:
        return Group(number, 0, jnp.asarray(self._members[2])[number])

    @property
    def domain_list(self) -> DomainList:
        sizes = self._members[2]
        return DomainList(self._unit, len(sizes), int((sizes > 1).sum()), self._group)

    def _any_group(self, key: Key) -> Group:
        which, turn = jax.random.split(key)
        group = self._group(jax.random.randint(which, (), 0, len(self._members[2])))
        return group._replace(first=jax.random.randint(turn, (), 0, group.size))

    def sample_domain(self, key: Key) -> Domain:
        return self._any_group(key) if self.grouped else None

    def split_domain(self, domain: Domain) -> tuple[Domain, Domain]:
        if (divisible := self.domain_list.divisible) < 1 + (self.part == "test"):
            raise InputError(
                "adapting needs groups of two datasets or more, to adapt on some and score others, "
                f"and the {self.part or 'train'} part has {divisible}. Merge some, or lower points."
            )
        # Training may draw a group of one dataset. It then takes a larger one in its place.
        (number, _, size), first = self._group(domain.number % divisible), domain.first
        return Group(number, first, size // 2), Group(number, first + size // 2, (size + 1) // 2)

    def sample_table(self, key: Key, active: Vector) -> tuple[Inputs, Float[Array, "N"]]:
        return self._rows(key, None)[:2]

    def _rows(self, key: Key, group: Group | None) -> tuple[Inputs, Float[Array, "N"], Index]:
        """A dataset's inputs and labels, padded with zeros, and how many rows are real."""
        group_key, dataset_key, row_key = jax.random.split(key, 3)
        (members, starts, sizes), data = map(jnp.asarray, self._members), self.data.arrays
        number, first, size = group or self._any_group(group_key)
        place = (first + jax.random.randint(dataset_key, (), 0, size)) % sizes[number]
        start, length = (
            data[name][members[starts[number] + place]] for name in ("start", "length")
        )
        if self.shuffle:
            every = jnp.arange(max(self.data.on_host["length"].max(), self.points))
            chances = jnp.where(every < length, jax.random.uniform(row_key, every.shape), -1)
            rows = jax.lax.top_k(chances, self.points)[1]
        else:
            spare = jnp.maximum(length - self.points, 0)
            rows = jax.random.randint(row_key, (), 0, spare + 1) + jnp.arange(self.points)
        x, y = (data[name][start + jnp.minimum(rows, length - 1)] for name in "xy")
        return x * (rows < length)[:, None], y * (rows < length), jnp.minimum(length, self.points)

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        x, y, length = self._rows(key, domain)
        return self._sample_of(x, y, length if n is None else jnp.minimum(n, length), dims)


@register("real_table")
class RealTable(TableTask):
    """A prompt is `points` of a table's rows, in a random order.

    Attributes:
      rows: A `Dataset` of the cells "x", `[rows, dim]`, and the labels "y", `[rows]`.
      text: The positions of the columns whose numbers stand for categories.
    """

    rows: Dataset
    text: tuple[int, ...] | None = None

    def check(self) -> None:
        super().check()
        if not isinstance(self.rows, Dataset):
            raise FieldError("rows", "the table is not loaded. Pass Dataset.of({'x': x, 'y': y}).")
        count, dim = self.rows.on_host["x"].shape
        if dim != self.dim or count < self.points:
            raise FieldError("rows", f"has shape [{count}, {dim}]. Set points and dim to fit.")

    @property
    def missing_cells(self) -> bool:
        return bool(np.isnan(self.rows.on_host["x"]).any())

    def sample_table(self, key: Key, active: Vector) -> tuple[Inputs, Float[Array, "N"]]:
        table = self.rows.arrays
        chosen = jnp.argsort(jax.random.uniform(key, table["y"].shape))[: self.points]
        return table["x"][chosen], table["y"][chosen]
