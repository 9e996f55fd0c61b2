"""The synthetic tables that a tabular learner trains on."""

import functools

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from icljax.core import FieldError, TableTask, register
from icljax.core.errors import unknown
from icljax.core.limits import Deviation, Fraction, NonNegative
from icljax.core.shapes import Index, Inputs, Key, Vector
from icljax.tasks.tables import mechanisms
from icljax.tasks.tables.mechanisms import Columns, Draws, Scores, standardised, with_draws

MECHANISMS = ("causal", "clusters", "trees", "kernels", "additive")
PARTS = (*MECHANISMS, "categories", "noise", "missing")

_MAX_LEVELS = 10


@register("table_prior")
class TablePrior(TableTask):
    """Random tables, each with its own columns, classes and mechanism.

    The first five attributes are the relative odds of what makes a table's labels. Setting any
    attribute to 0 removes that part of the prior.

    Attributes:
      causal: The label is a node of the causal network that makes the columns. Such networks also
        correlate the columns of most other tables.
      clusters: Rows fall into clusters, and each cluster has a label.
      trees: A sum of decision trees.
      kernels: A draw from a Gaussian process.
      additive: A sum of one function of each column.
      categories: The share of tables with columns of 2 to 10 levels, ordered or not.
      noise: The largest deviation of the labels' noise, against a signal of deviation 1.
      missing: The share of tables with missing cells.
    """

    causal: NonNegative = 3.0
    clusters: NonNegative = 2.0
    trees: NonNegative = 1.5
    kernels: NonNegative = 1.5
    additive: NonNegative = 2.0
    categories: Fraction = 0.65
    noise: Deviation = 1.5
    missing: Fraction = 0.15

    def check(self) -> None:
        super().check()
        if not any(getattr(self, name) for name in MECHANISMS):
            raise FieldError("causal", f"labels need one of {', '.join(MECHANISMS)}. Raise one.")

    def only(self, part: str) -> "TablePrior":
        """The prior in which every table has this part, and no rival mechanism."""
        if part not in PARTS:
            raise FieldError("part", unknown("part", part, PARTS))
        rivals = dict.fromkeys(MECHANISMS, 0.0) if part in MECHANISMS else {}
        return self if part == "noise" else self.replace(**rivals | {part: 1.0})

    @property
    def missing_cells(self) -> bool:
        return self.missing > 0

    def sample_context_size(self, key: Key, rows: Index) -> Index:
        """Most contexts are long, and none is under a sixteenth of the longest."""
        shortfall = jax.random.uniform(key) ** 2 * 15 / 16
        return jnp.ceil((rows - 1) * (1 - shortfall)).astype(jnp.int32)

    def sample_table(self, key: Key, active: Vector) -> tuple[Inputs, Float[Array, "N"]]:
        return with_draws(key, functools.partial(self._table, active))

    def _table(self, active: Vector, draw: Draws) -> tuple[Inputs, Float[Array, "N"]]:
        shape, count = (self.points, self.dim), self.classes or 1
        active *= jnp.arange(self.dim) < active.sum() * draw.uniform(0, 1) ** 0.8
        used = 2 + draw.choice(jnp.arange(1.0, max(count, 2)) ** -1.4)  # The number of classes.
        mechanism = draw.choice(jnp.array([getattr(self, name) for name in MECHANISMS]))

        linked, nodes = mechanisms.causal_network(draw, *shape, count)
        free = draw.normal(*shape)
        free = standardised(jnp.where(draw.chance(0.5), ndtr(free), free))
        x = jnp.where((mechanism == 0) | draw.chance(0.65 * (self.causal > 0)), linked, free)
        grouped, cluster = mechanisms.clusters(draw, x, used, count)
        x = jnp.where((mechanism == 1) | draw.chance(0.15 * (self.clusters > 0)), grouped, x)
        x, cells = self._columns(draw, x)

        # Columns differ in importance, and many tables have some that do not matter at all.
        relevance = jnp.exp(draw.uniform(0, 1.5) * draw.normal(self.dim))
        relevance *= jnp.where(draw.chance(draw.uniform(0.1, 1.5), self.dim), 1, 1e-3) * active
        functions = (mechanisms.trees, mechanisms.kernels, mechanisms.additive)
        others = [function(draw, x, relevance, count) for function in functions]
        if self.classes:
            by_cluster = 1.0 * (cluster[:, None] % used == jnp.arange(count))
        else:
            by_cluster = draw.normal(16, 1)[cluster] + draw.uniform(0, 1) * standardised(others[2])
        scores = standardised(jnp.stack([nodes, by_cluster, *others])[mechanism])
        # Causal networks and clusters have noise of their own.
        noise = self.noise * jnp.where(mechanism < 2, 0.4, 1) * draw.uniform(0, 1) ** 2
        if self.classes:
            labels = self._classes(draw, scores, noise, used, mechanism != 1)
        else:
            labels = self._values(draw, scores[:, 0], noise, x[:, 0])
        return jnp.where(active > 0, self._with_missing(draw, cells, x), 0), labels

    def _columns(self, draw: Draws, x: Columns) -> tuple[Columns, Columns]:
        """The values that the label depends on, and the cells that a learner sees."""
        dim, each = self.dim, jnp.arange(self.dim)
        share = draw.chance(self.categories) * draw.uniform(0, 1.35)
        levels = jnp.floor(draw.log_uniform(2, _MAX_LEVELS + 1.0, dim))
        quantile = ndtr(x + draw.uniform(0, 1) * draw.normal(dim))
        level = jnp.minimum(quantile * levels, levels - 1).astype(jnp.int32)
        codes = draw.order(dim, _MAX_LEVELS)[each, level]
        categorical, unordered = draw.chance(share, dim), draw.chance(draw.uniform(-0.2, 0.8), dim)

        skew = draw.chance(draw.uniform(0, 1), dim) * 0.7 * draw.normal(dim)
        skewed = jnp.where(skew == 0, x, jnp.exp((skew * x).clip(-4, 4)))
        floored = draw.chance(draw.uniform(-0.2, 0.3), dim)  # Many rows at the least value.
        skewed = jnp.where(floored, jnp.maximum(skewed, skewed[0]), skewed)
        wild = draw.chance(draw.uniform(-0.06, 0.02), *x.shape)
        cells = jnp.where(wild, 4 * skewed, skewed)
        x = jnp.where(categorical, level, jnp.where(draw.chance(0.5), skewed, x))
        return standardised(x), jnp.where(categorical, jnp.where(unordered, codes, level), cells)

    def _classes(
        self, draw: Draws, scores: Scores, noise: Array, used: Array, may_be_ordered: Array
    ) -> Float[Array, "N"]:
        """The largest score, or the band that the first score falls in."""
        count, exists = self.classes, jnp.arange(self.classes) < used
        scores = scores + noise * draw.normal(*scores.shape)
        bias = draw.uniform(0, 0.7) * draw.normal(count)
        largest = jnp.where(exists, standardised(scores) + bias, -jnp.inf).argmax(axis=1)
        shares = jnp.cumsum(jax.nn.softmax(1.5 * bias, where=exists))
        first = ndtr(standardised(scores[:, :1]))
        band = jnp.minimum((first > shares).sum(axis=1), used - 1)
        return draw.order(count)[jnp.where(may_be_ordered & draw.chance(0.5), band, largest)]

    def _values(self, draw: Draws, signal: Array, noise: Array, column: Array) -> Array:
        """Noise may have heavy tails and follow a column. The label may be skewed or rounded."""
        tails = draw.uniform(-0.6, 0.6).clip(0) * draw.normal(len(signal))
        spread = jnp.exp(tails + draw.uniform(-0.5, 0.5).clip(0) * column.clip(-3, 3))
        # A little noise always stays, since an exact label would have no finite log density.
        y = standardised(signal + (noise + 0.01) * spread * draw.normal(len(signal)))
        skew = draw.chance(0.5) * draw.uniform(-0.4, 1)
        y = standardised(jnp.where(skew == 0, y, jnp.sign(skew) * jnp.exp((skew * y).clip(-5, 4))))
        step = draw.log_uniform(0.2, 1.2)
        rounded = step * (jnp.round(y / step) + 0.15 * draw.normal(len(y)))
        return jnp.where(draw.chance(0.1), rounded, y)

    def _with_missing(self, draw: Draws, cells: Columns, x: Columns) -> Columns:
        """A cell goes missing at random, or more often the larger or smaller its value is."""
        rates = draw.chance(self.missing) * draw.uniform(-0.2, 0.35, self.dim)
        leaning = draw.chance(0.5) * draw.normal(self.dim)
        missing = draw.chance(2 * rates * jax.nn.sigmoid(leaning * x), *x.shape)
        return jnp.where(missing, jnp.nan, cells)
