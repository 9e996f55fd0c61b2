"""Transformers that perform classic meta-learners: Wu et al. 2025, theorems 3.1 to 3.4.

Their weights are written down and not learned. The paper's tokens are columns. Here they are rows,
as everywhere else.

Below, `z.rows(name)` is the matrix that reads one part of a token. So `a.T @ b` as Q pairs part
a of the attended token with part b of the attending one, and as P it copies part b into part a.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from icljax.core import FieldError, Learner, Prompt, Range, kind_of, register
from icljax.core.shapes import Answers, Hidden, Key, Params, Queries
from icljax.learners.classical.estimators import Estimator, require_classes
from icljax.learners.neural.amortized import Amortizing
from icljax.learners.neural.gradient_based import MAML
from icljax.learners.neural.metric_based import ABSENT, FixedMatchNet, FixedProtoNet
from icljax.models.attention import l1_normalised

Token = Float[Array, "W"]


@dataclasses.dataclass(frozen=True)
class ReluStack:
    """Matrices with a ReLU between each two."""

    matrices: tuple[Float[np.ndarray, "outputs inputs"], ...]

    def __call__(self, token: Token) -> Token:
        for matrix in self.matrices[:-1]:
            token = jax.nn.relu(matrix @ token)
        return self.matrices[-1] @ token


class Layer(NamedTuple):
    """Z + σ(P Z norm₁(Zᵀ Q Z)): equations 11 and 16. Every token sees every other."""

    p: Float[np.ndarray, "W W"]
    q: Float[np.ndarray, "W W"]
    sigma: Callable[[Token], Token] = lambda token: token

    def __call__(self, z: Hidden) -> Hidden:
        weights = l1_normalised(z @ self.q.T @ z.T)
        return z + jax.vmap(self.sigma)(weights @ z @ self.p.T)


class FeedForward(NamedTuple):
    """Z + σ(Z): a usual transformer's feed-forward block, which reads each token itself."""

    sigma: Callable[[Token], Token]

    def __call__(self, z: Hidden) -> Hidden:
        return z + jax.vmap(self.sigma)(z)


class ExplicitTransformer(NamedTuple):
    """Layers, and the readout W_r of equation 12.

    A token is [x | one-hot label | query flag | scratch], and `names` says what each entry holds.
    """

    layers: tuple[Layer | FeedForward, ...]
    readout: Float[np.ndarray, "C W"]
    names: tuple[str, ...]

    def tokens(self, prompt: Prompt, query: Float[Array, "D"]) -> list[Hidden]:
        """Z₀ to Z_M. The query is the last token, and padding is tokens of zeros."""
        x, y, _ = prompt.zero_padded()
        z = jnp.zeros((len(x) + 1, len(self.names)), x.dtype)
        z = z.at[:-1, : x.shape[1] + y.shape[1]].set(jnp.concatenate([x, y], axis=1))
        states = [z.at[-1, : len(query)].set(query).at[-1, len(query) + y.shape[1]].set(1)]
        with jax.default_matmul_precision("highest"):
            for layer in self.layers:
                states.append(layer(states[-1]))
        return states

    def __call__(self, prompt: Prompt, query: Float[Array, "D"]) -> Float[Array, "C"]:
        return jnp.dot(self.readout, self.tokens(prompt, query)[-1][-1], precision="highest")


class _Layout:
    """Names the parts of a token: x, y and the query flag, then the given scratch parts."""

    def __init__(self, dim: int, classes: int, **scratch: int) -> None:
        self.sizes = {"x": dim, "y": classes, "query": 1} | scratch
        self.x, self.y, self.query = map(self.rows, ("x", "y", "query"))
        self.example = self.y.sum(axis=0, keepdims=True)  # Reads 1 from an example, 0 otherwise.
        self.itself = self.query.T @ self.query  # As Q: the query attends to itself alone.
        self.all = np.eye(self.x.shape[1])

    def rows(self, name: str) -> Float[np.ndarray, "size W"]:
        owners = np.repeat(list(self.sizes), list(self.sizes.values()))
        return np.eye(len(owners))[owners == name]

    def transformer(
        self, layers: Sequence[Layer | FeedForward], output: str = "out"
    ) -> ExplicitTransformer:
        names = [
            f"{name} {i}" if n > 1 else name for name, n in self.sizes.items() for i in range(n)
        ]
        return ExplicitTransformer(tuple(layers), self.rows(output), tuple(names))


def construct_matchnet(dim: int, classes: int) -> ExplicitTransformer:
    """One layer gives equation 17, times a positive number that depends on the query."""
    z = _Layout(dim, classes)
    return z.transformer([Layer(p=z.y.T @ z.y, q=z.x.T @ z.x)], output="y")


def construct_protonet(
    dim: int, classes: int, directions: int | None = None
) -> ExplicitTransformer:
    """C + 1 layers give equation 18.

    Layer c copies prototype c to the query, with a flag that says whether it has examples. The
    last layer measures the distances: exactly, or by a ReLU network if `directions` is given.
    """
    import scipy.linalg

    z = _Layout(dim, classes, mean=classes * dim, seen=classes, out=classes)
    means, seen, out = z.rows("mean").reshape(classes, dim, -1), z.rows("seen"), z.rows("out")
    layers = [
        Layer(p=means[c].T @ z.x + np.outer(seen[c], z.y[c]), q=z.y[c, :, None] @ z.query)
        for c in range(classes)
    ]
    offsets, unseen = means - z.x, z.query - 2 * seen

    def exact(token: Token) -> Token:
        distances = jnp.linalg.norm(offsets @ token, axis=1)
        return -out.T @ (distances + ABSENT * jax.nn.relu(unseen @ token))

    if directions is None:
        return z.transformer([*layers, Layer(z.all, z.itself, exact)])
    # One copy of the norm network for each class, beside units that pass on `unseen`.
    first, *hidden, last = (
        np.kron(np.eye(classes), m) for m in relu_norm(dim, directions).matrices
    )
    network = (
        np.vstack([first @ np.vstack(offsets), unseen]),
        *(scipy.linalg.block_diag(matrix, np.eye(classes)) for matrix in hidden),
        -out.T @ np.hstack([last, ABSENT * np.eye(classes)]),
    )
    return z.transformer([*layers, Layer(z.all, z.itself, ReluStack(network))])


def relu_norm(dim: int, directions: int) -> ReluStack:
    """A ReLU network for ‖v‖, within `relu_norm_error`. `directions` is even.

    In a plane, Σ_k relu⟨u_k, v⟩ over K evenly spaced unit vectors is ‖v‖ cos φ / sin(π / K), for
    some |φ| ≤ π / K. Each hidden layer takes such norms of pairs, until one number is left.
    """
    angles, gap = 2 * np.pi * np.arange(directions) / directions, np.pi / directions
    fan = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    total = np.full((1, directions), 2 * np.sin(gap) / (1 + np.cos(gap)))
    matrices, carried = [], np.eye(dim)
    for _ in range(_levels(dim)):
        pairs = np.eye(-(-len(carried) // 2))
        matrices.append(np.kron(pairs, fan)[:, : len(carried)] @ carried)
        carried = np.kron(pairs, total)
    return ReluStack((*matrices, carried))


def relu_norm_error(dim: int, directions: int) -> float:
    """The largest relative error of `relu_norm`: (1 + tan²(π / 2K)) ^ ⌈log₂ d⌉ − 1."""
    return (1 + math.tan(math.pi / (2 * directions)) ** 2) ** _levels(dim) - 1


def _levels(dim: int) -> int:
    return max(1, (dim - 1).bit_length())


def construct_amortized(
    dim: int, classes: int, f: Callable[[Float[Array, "D"], Float[Array, "D+C"]], Array]
) -> ExplicitTransformer:
    """Two layers give equation 6: one copies the mean of [x | y] to the query, one applies f."""
    z = _Layout(dim, classes, mean=dim + classes, out=classes)
    mean, out = z.rows("mean"), z.rows("out")
    gather = Layer(p=mean.T @ np.vstack([z.x, z.y]), q=z.example.T @ z.query)
    apply = Layer(z.all, z.itself, lambda token: out.T @ f(z.x @ token, mean @ token))
    return z.transformer([gather, apply])


def construct_gradient_step(
    weights: Float[Array, "D C"], bias: Float[Array, "C"], rate: float
) -> ExplicitTransformer:
    """Two layers give equation 3, for one step of an affine h on half the squared error.

    That is h(x) + η Σ (⟨xᵢ, x⟩ + 1) (yᵢ − h(xᵢ)). The first layer moves the query's x aside. In
    the second, the query also attends to itself with weight 1. Its flag then comes back divided
    by the L1 norm, so dividing by the flag undoes that norm.
    """
    dim, classes = weights.shape
    z = _Layout(dim, classes, aside=dim, out=classes)
    aside, out = z.rows("aside"), z.rows("out")

    def h(x: np.ndarray, one: np.ndarray) -> Array:
        return jnp.dot(weights.T, x, precision="highest") + bias[:, None] * one

    def undo_norm(token: Token) -> Token:
        flag = z.query @ token
        return out.T @ out @ token / jnp.where(flag > 0, flag, 1)

    values = rate * (z.y - h(z.x, z.example)) + h(aside, z.query)
    move = Layer(p=(aside - z.x).T @ z.x, q=z.itself)
    q = z.x.T @ aside + z.example.T @ z.query + z.itself
    p = jnp.dot(out.T, values, precision="highest") + z.itself
    return z.transformer([move, Layer(p, q, undo_norm)])  # type: ignore[arg-type]


def construct_network_step(rule: MAML, params: Params) -> ExplicitTransformer:
    """Two layers give equation 3, for one step of any network h on any loss.

    A feed-forward block writes each example's gradient beside it, and copies the query's x aside.
    The query then attends to the examples and to itself, undoes the L1 norm by its flag, and
    applies h at the new weights. Equation 11 has no such block: its σ sees only what attention
    gives, which an example cannot point at itself alone.
    """
    theta, unravel = ravel_pytree(params)
    dim, classes = rule.task.dim, rule.task.target.outputs
    z = _Layout(dim, classes, aside=dim, gradient=len(theta), out=classes)
    aside, gradient, out = map(z.rows, ("aside", "gradient", "out"))

    def differentiate(token: Token) -> Token:
        x, y = (z.x @ token)[None], (z.y @ token)[None]
        slope = jax.grad(lambda flat: rule.inner_losses(unravel(flat), x, y)[0])(theta)
        return gradient.T @ slope * (z.example @ token) + aside.T @ x[0] * (z.query @ token)

    def step(token: Token) -> Token:
        flag = z.query @ token
        token /= jnp.where(flag > 0, flag, 1)
        stepped = unravel(theta - rule.inner_rate * gradient @ token)
        return out.T @ rule.h(stepped, (aside @ token)[None])[0]

    gather = Layer(z.all, z.example.T @ z.query + z.itself, step)
    return z.transformer([FeedForward(differentiate), gather])


def label_aware_weights(
    embeddings: Float[np.ndarray, "labels W"], attention: Float[np.ndarray, "labels labels"]
) -> Float[np.ndarray, "W W"]:
    """Proposition D.1: the L with uᵢᵀ L uⱼ = Aᵢⱼ, for orthonormal embeddings u of the labels."""
    return embeddings.T @ attention @ embeddings


@register("constructed")
class Constructed(Estimator):
    """The transformer that performs `algorithm`, for any parameters of that algorithm.

    Attributes:
      algorithm: "fixed_matchnet", "fixed_protonet", "mean_rule", "cnp" with no encoder, or
        "maml" with one step.
      directions: ProtoNet's norm is a ReLU network with this many units a plane, and not exact.
    """

    algorithm: Learner = "fixed_protonet"  # type: ignore[assignment]
    directions: Annotated[int, Range(4, 4096)] | None = None

    def check(self) -> None:
        require_classes(self)
        if self.directions and (self.directions % 2 or type(self.algorithm) is not FixedProtoNet):
            raise FieldError("directions", "must be even, and is for 'fixed_protonet' only.")
        jax.eval_shape(lambda key: self.transformer(self.init(key)).readout, jax.random.key(0))

    def init(self, key: Key) -> Params:
        return self.algorithm.init(key)

    def transformer(self, params: Params) -> ExplicitTransformer:
        """The transformer that performs the algorithm with these parameters."""
        rule, sizes = self.algorithm, (self.task.dim, self.task.target.outputs)
        if isinstance(rule, FixedMatchNet):
            return construct_matchnet(*sizes)
        if isinstance(rule, FixedProtoNet):
            return construct_protonet(*sizes, self.directions)
        if isinstance(rule, Amortizing) and not getattr(rule, "encoder", False):
            return construct_amortized(*sizes, lambda x, mean: rule.answer(params, x, mean))
        if isinstance(rule, MAML) and rule.inner_steps == 1:
            if rule.layers or rule.inner_loss != "squared":
                return construct_network_step(rule, params)
            affine = params["params"]["read_out"]
            return construct_gradient_step(affine["kernel"], affine["bias"], rule.inner_rate)
        raise FieldError(
            "algorithm",
            f"this {kind_of(type(rule))!r} has no construction. Use 'fixed_matchnet', "
            "'fixed_protonet', 'mean_rule', 'cnp' with encoder=False, or 'maml' with "
            "inner_steps=1.",
        )

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        transformer = self.transformer(params)
        return jax.vmap(lambda query: transformer(prompt, query))(x_query)
