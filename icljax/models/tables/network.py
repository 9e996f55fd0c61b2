"""A network that tunes kernel regressions to a table, and learns how far to trust each.

1. Each column has a state, from which the network sets the hyperparameters of every head.
2. For some rounds, the heads fit the examples, and the states read the slopes of the evidence.
3. Each pair of a row and a class becomes a token, which holds the heads' estimates. A query's
   tokens attend to the examples', whose estimates leave their own labels out.

No weight belongs to a row, a column or a class, so a table may have any number, in any order.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from icljax.core import Density, Prompt
from icljax.core.shapes import Queries
from icljax.models.tables.cells import GAPS, scale_cells
from icljax.models.tables.kernel_heads import Estimates, Hyperparameters, KernelHeads

_ATTENTION_HEADS = 2
_SMALL = nn.initializers.normal(0.02)


def _mean(values: Array, counted: Bool[Array, "..."]) -> Array:
    """The mean over the first axis, of the entries that are `counted`."""
    return jnp.tensordot(counted / counted.sum().clip(1), values, 1)


def _bounded(logs: Array) -> Array:
    return 9 * jnp.tanh(logs / 9)


class _Update(nn.Module):
    """A gated feed-forward network on a state, and on things that broadcast against it."""

    @nn.compact
    def __call__(self, state: Float[Array, "... W"], *others: Array) -> Float[Array, "... W"]:
        width = state.shape[-1]
        hidden = nn.Dense(4 * width)(nn.RMSNorm()(state))
        for other in others:
            # The gate squares its inputs, so unbounded ones would overflow in a few updates.
            bounded = other * jax.lax.rsqrt(4 + (other**2).mean(axis=-1, keepdims=True))
            hidden += nn.Dense(4 * width, use_bias=False)(bounded)
        gate, value = jnp.split(hidden, 2, axis=-1)
        return state + nn.Dense(width)(nn.silu(gate) * value) / 2


class _Tuner(nn.Module):
    """Gives the heads' hyperparameters, and a state that sums up the table."""

    width: int
    heads: int
    rounds: int

    @nn.compact
    def __call__(self, fits: KernelHeads, sizes: Array) -> tuple[Hyperparameters, Array]:
        summary, varies = fits.table.summary, fits.table.varies
        columns = nn.Dense(self.width, name="read_in")(summary)
        table = nn.Dense(self.width)(sizes)
        # Each head starts with a preference for its own kind of gap, and its own amount of noise.
        preference = 2 * (jnp.arange(self.heads)[:, None] % GAPS == jnp.arange(GAPS)) - 3.0
        weights = jnp.broadcast_to(preference[..., None], (2, self.heads, GAPS, len(varies)))
        logs = Hyperparameters(weights, jnp.linspace(-2, 0.5, self.heads))
        of_columns, of_table = [summary], [sizes]
        for i in range(self.rounds + 1):
            columns = _Update()(columns, *of_columns, _mean(columns, varies), table)
            table = _Update()(table, *of_table, _mean(columns, varies))
            columns = _Update()(columns, table)
            change = nn.Dense(2 * self.heads * GAPS, kernel_init=_SMALL)(columns).T
            noise = nn.Dense(self.heads, kernel_init=_SMALL)(table)
            logs = Hyperparameters(logs.weights + change.reshape(weights.shape), logs.noise + noise)
            bounded = jax.tree.map(_bounded, logs)
            if i < self.rounds:
                # As in most learned optimisers, no gradient flows through the slopes.
                slopes, quality = fits.slopes(jax.lax.stop_gradient(bounded))
                read = jax.tree.map(self._read, bounded, slopes)
                of_columns = [read.weights.reshape(-1, len(varies)).T]
                of_table = [jnp.append(read.noise, quality)]
        return bounded, table

    @nn.nowrap
    def _read(self, logs: Array, slopes: Float[Array, "2 ..."]) -> Float[Array, "4 ..."]:
        fit, complexity = slopes
        ratio = (fit - complexity) / (jnp.abs(fit) + jnp.abs(complexity) + 1e-2)
        return jnp.stack([logs / 3, jnp.arcsinh(fit - complexity), jnp.arcsinh(complexity), ratio])


class _Reader(nn.Module):
    """Gives a state for each query and class, from the heads' estimates and their past errors."""

    width: int
    layers: int

    @nn.compact
    def __call__(
        self, fits: KernelHeads, heads: Estimates, extra: Array, table: Array, seen: Array
    ) -> Float[Array, "K Q W"]:
        count, mask, means = len(fits.mask), fits.mask, heads.means.T  # [K, rows, H]
        by_row = jnp.hstack([jnp.log(heads.deviations.T) + 1, heads.crowding.T / 5])
        by_row = jnp.hstack([by_row, 2 * (by_row - _mean(by_row[:count], mask))])
        spread = jnp.arcsinh((means - means.mean(axis=-1, keepdims=True)) / heads.deviations.T)
        features = jnp.concatenate([jnp.arcsinh(means), heads.votes.T, 2 * spread, extra], axis=-1)
        tokens = nn.Dense(self.width, name="read_in")(features) + nn.Dense(self.width)(by_row) / 2
        tokens = _Update()(tokens, _mean(tokens, seen), table)
        labels = fits.y.T[..., None]
        errors = jnp.arcsinh((labels - means[:, :count]) / heads.deviations.T[:count])
        outcomes = jnp.concatenate([jnp.arcsinh(labels), errors, jnp.abs(errors)], axis=-1)
        examples, queries = tokens[:, :count], tokens[:, count:]
        lessons = nn.RMSNorm()(_Update()(nn.Dense(self.width)(outcomes), examples))
        overall = _mean(lessons.swapaxes(0, 1), mask)[:, None]
        keys = nn.RMSNorm()(examples)
        for _ in range(self.layers):
            recalled = self._attend(nn.RMSNorm()(queries), keys, lessons, mask)
            queries = _Update()(queries, recalled, overall, _mean(overall, seen), table)
            queries = _Update()(queries, _mean(queries, seen))
        return nn.RMSNorm()(queries)

    @nn.nowrap
    def _attend(self, queries: Array, keys: Array, values: Array, mask: Array) -> Array:
        def split(tokens: Array) -> Float[Array, "K heads rows size"]:
            projected = nn.Dense(self.width, use_bias=False)(tokens)
            return projected.reshape(*tokens.shape[:2], _ATTENTION_HEADS, -1).swapaxes(1, 2)

        q, k, v = map(split, (queries, keys, values))
        weights = jax.nn.softmax(q @ k.mT / q.shape[-1] ** 0.5 + jnp.where(mask, 0, -1e9)) * mask
        return (weights @ v).swapaxes(1, 2).reshape(queries.shape)


class TableNetwork(nn.Module):
    """Gives logits or, with `components`, a density over one real label."""

    width: int
    heads: int
    rounds: int
    layers: int
    components: int

    @nn.compact
    def __call__(self, prompt: Prompt, x_query: Queries) -> Float[Array, "Q K"] | Density:
        (x, y, _), mask = prompt.zero_padded(), prompt.mask
        n, centre = mask.sum().clip(1), _mean(y, mask)
        y = (y - centre) * mask[:, None]
        size = jnp.sqrt((y**2).sum() / n)
        scale = jnp.where(size > 0, size, 1)
        seen = jnp.ones(1, bool) if self.components else centre > 0
        freedom = (seen.sum() - 1.0).clip(1)
        fits = KernelHeads(scale_cells(x, y / scale, mask, x_query), y / scale, mask, freedom)
        # Each of these has a limit as the table grows, so that large tables look familiar.
        columns = fits.table.varies.sum().clip(1)
        sizes = [
            8 / jnp.sqrt(n + 8),
            3 / jnp.sqrt(columns),
            4 * columns / (n + columns),
            1 / freedom,
        ]
        logs, table = _Tuner(self.width, self.heads, self.rounds)(fits, jnp.stack(sizes))
        heads, reader = fits.estimates(logs), _Reader(self.width, self.layers)
        if self.components:
            moments = jnp.arcsinh(jnp.stack([_mean(fits.y**p, mask)[0] for p in (3, 4)]))
            extra = jnp.broadcast_to(moments, (1, heads.means.shape[1], 2))
            states = reader(fits, heads, extra, table, seen)[0]
            asked = (part[:, len(x) :].T for part in (heads.means[..., 0], heads.deviations))
            return self._density(states, *asked).scaled(scale, centre)

        shares = jnp.log(centre + 0.5 / n)[:, None, None]
        odds = jnp.log(jax.nn.softplus(20 * (centre + scale * heads.means).T) / 20 + 1e-2)
        rarity = jax.lax.rsqrt(n * centre + 1)[:, None, None]
        by_class = [jnp.broadcast_to(v, (*odds.shape[:2], 1)) for v in (shares / 2, 3 * rarity)]
        states = reader(fits, heads, jnp.concatenate([odds / 2, *by_class], -1), table, seen)
        outputs = nn.Dense(self.heads + 1, kernel_init=_SMALL, name="read_out")(states)
        trust = outputs[..., 1:] + 1 / self.heads
        logits = outputs[..., 0] + (trust * odds[:, len(x) :]).sum(axis=-1)
        # The classes that no example has share the chance of a new one.
        return (logits - jnp.where(seen, 0, jnp.log((~seen).sum().clip(1)))[:, None]).T

    @nn.nowrap
    def _density(self, states: Array, means: Float[Array, "Q H"], deviations: Array) -> Density:
        """Each component blends the heads, and then moves and stretches the blend."""
        outputs = nn.Dense(self.components * (self.heads + 3), kernel_init=_SMALL, name="read_out")
        values = outputs(states).reshape(len(states), self.components, -1)
        logits, shifts, stretches = (values[..., i] for i in range(3))
        blend = jax.nn.softmax(values[..., 3:])
        stretches = _bounded(stretches + jnp.linspace(-0.7, 0.5, self.components))
        typical = jnp.exp((blend * jnp.log(deviations)[:, None]).sum(axis=-1))
        mean = (blend * means[:, None]).sum(axis=-1) + typical * shifts
        return Density(jax.nn.log_softmax(logits), mean, typical * jnp.exp(stretches))
