"""The in-context learner: a sequence model that reads the examples as tokens."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from icljax.core import Density, FieldError, InputError, Learner, Prompt, Range, kind_of, register
from icljax.core.fingerprints import is_built_in
from icljax.core.learner import RowLosses
from icljax.core.limits import Positive, Size
from icljax.core.nodes import build, field_types
from icljax.core.shapes import Answers, Index, Key, Outputs, Params, Queries
from icljax.core.task import blank_prompt
from icljax.learners.neural.episodic import split_losses
from icljax.models import Architecture, Attention, Backbone, Mixer
from icljax.models.encodings import Encoding, Ids, Tokens
from icljax.models.taps import ACTIVATIONS, PATCHES

# With fewer queries, one parallel pass for each is faster than reading a token at a time.
_MIN_QUERIES_FOR_STATE = 8
_SHARED = field_types(Architecture).keys() - {"layers", "tokens", "init"}


def _log_loss(outputs: Outputs, y: Outputs) -> Float[Array, "N"]:
    return -Density.from_outputs(outputs).log_density(y[:, 0])


@register("icl")
class InContext(Learner):
    """g(x_query, context) is a sequence model's output: Wu et al. 2025, equation 2.

    Attributes:
      heads: With attention, they must divide the `width`.
      learned_positions: Adds a learned vector for each position. Only attention needs them.
      mixers: Cycled over the layers.
      loops: Runs the `layers` this many times over, with the same weights. Each pass has its own
        names among the activations, so `block3` is the second pass of the first of three layers.
      encoding: "interleaved" and "packed" are causal. Under "set", examples attend to each other
        and a query to them and itself, with no positions. It may also be an `Encoding` of yours.
        On a token task, the default becomes "ids".
      positions: The most rows of a prompt, the query included; by default, the task's `points`.
        It limits prompts only if positions are learned, or if a mixer needs a limit.
      initializer: "fan_in", or GPT-2's deviation of 0.02, which suits wide models.
      dtype: The precision of matrix products.
      layer_norm: Without it, a layer of linear attention is just what the theory analyses.
      norm: "rms" neither centres nor has a bias, as in Llama. `norm_epsilon` serves both.
      activation: Of the MLP. "gelu" is GPT-2's approximation, and "swiglu" gates, as in Llama.
      mlp_width: The MLP's hidden units; by default, four times the width.
      biases: Whether the blocks' dense layers have any.
      parallel: The MLP reads its block's input, beside the mixer and not after it, as in GPT-NeoX.
      tied_embeddings: On a token task, whether the embeddings also give the logits.
      components: For regression, predicts a mixture of this many Gaussians, and trains on its log
        density. With 0 it predicts a number, and trains on the task's loss.
    """

    reads_missing = False

    width: Size = 64
    heads: Size = 4
    layers: Annotated[int, Range(1, 128)] = 3
    mixers: tuple[Mixer, ...] = (Attention(),)
    encoding: Encoding | str = "packed"
    positions: Size | None = None
    learned_positions: bool = True
    initializer: Literal["fan_in", "gpt2"] = "fan_in"
    dtype: Literal["float32", "bfloat16"] = "float32"
    layer_norm: bool = True
    tied_embeddings: bool = False
    components: Annotated[int, Range(0, 1024)] = 0
    loops: Annotated[int, Range(1, 128)] = 1
    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: Positive = 1e-5
    activation: Literal["gelu", "exact_gelu", "swiglu"] = "gelu"
    mlp_width: Size | None = None
    biases: bool = True
    parallel: bool = False

    trainable = True

    def check(self) -> None:
        tokens = bool(self.task.target.vocabulary)
        if tokens and self.encoding == "packed":
            object.__setattr__(self, "encoding", "ids")
        try:
            encoding = self.tokenizer
        except FieldError as error:
            raise FieldError("", error.problem).under("encoding") from None
        # The built-in encodings stay plain text, which is how configs and stored runs have them.
        plain = is_built_in(type(encoding))
        object.__setattr__(self, "encoding", kind_of(type(encoding)) if plain else encoding)
        if plain and tokens != isinstance(encoding, Ids):
            fix = "'ids'" if tokens else "'packed', 'interleaved' or 'set'"
            raise FieldError("encoding", f"{self.encoding!r} does not suit the task. Use {fix}.")
        if self.tied_embeddings and not tokens:
            raise FieldError(
                "tied_embeddings", "only a token task has embeddings. Set it to false."
            )
        if self.components and (self.task.target.categorical or self.task.target.outputs != 1):
            raise FieldError("components", "a mixture needs one real label a row. Set it to 0.")
        if self._as_set and (others := [m for m in self.mixers if not m.reads_sets]):
            raise FieldError(
                "encoding",
                f"{kind_of(type(encoding))!r} has no order, and {kind_of(type(others[0]))!r} reads "
                "tokens in order. Use attention with no taps, window or positions, or the "
                "'packed' encoding.",
            )
        if self.max_context is not None and self.task.points > self._rows:
            raise FieldError(
                "positions",
                f"the task's prompts have {self.task.points} points, but the model has only "
                f"{self._rows} positions. Raise it, or lower task.points.",
            )
        for mixer in self.mixers:
            mixer.check_architecture(self.backbone.architecture)

    @functools.cached_property
    def tokenizer(self) -> Encoding:
        """`encoding` as an object."""
        given = self.encoding
        return given if isinstance(given, Encoding) else build(Encoding, given)

    @property
    def depth(self) -> int:
        """How many blocks a token passes through."""
        return self.layers * self.loops

    @property
    def _rows(self) -> int:
        return self.positions or self.task.points

    @property
    def _as_set(self) -> bool:
        return not self.tokenizer.causal

    @property
    def order_invariant(self) -> bool:
        return self._as_set

    @property
    def max_context(self) -> int | None:
        limited = self.learned_positions or not all(mixer.any_length for mixer in self.mixers)
        return self._rows - 1 if limited and not self._as_set else None

    @property
    def shares_context(self) -> bool:
        # An encoding of the user's might put the query into the context's last token.
        plain = isinstance(self.encoding, str) and not self._as_set
        return plain and all(mixer.has_state for mixer in self.mixers)

    @property
    def backbone(self) -> Backbone:
        """The Flax module; `params` are its variables."""
        architecture = Architecture(
            layers=self.depth,
            tokens=self._rows * self.tokenizer.stride,
            init=self.initializer,
            **{name: getattr(self, name) for name in _SHARED},
        )
        positions = self.learned_positions and not self._as_set
        outputs = 3 * self.components or self.task.target.outputs
        embedding = "tied" if self.tied_embeddings else "untied"
        mixers = self.mixers if self.loops == 1 else (self.mixers * self.layers)[: self.layers]
        backbone = Backbone(mixers, architecture, outputs, positions, loops=self.loops, parent=None)
        return backbone.clone(embedding=embedding) if self.task.target.vocabulary else backbone

    def state_size(self, rows: int | None = None) -> int:
        """How many numbers all layers keep to read a prompt a token at a time.

        `rows` is its length; by default, the task's `points`.
        """
        backbone, tokens = self.backbone, (rows or self.task.points) * self.tokenizer.stride
        return sum(m.state_size(backbone.architecture, tokens) for m in backbone.layer_mixers)

    def _inputs(self, prompt: Prompt) -> tuple[Tokens, Index | None]:
        """The tokens and, for a set, how many of them are the examples'."""
        tokens, stride = self.tokenizer.tokens(prompt), self.tokenizer.stride
        if tokens.ndim != 2 or len(tokens) != stride * len(prompt.x):
            raise FieldError(
                "encoding",
                f"gave {list(tokens.shape)} for {len(prompt.x)} rows. With a stride of {stride}, "
                f"it must give [{stride * len(prompt.x)}, features].",
            )
        return tokens, stride * prompt.n if self._as_set else None

    def init(self, key: Key) -> Params:
        return self.backbone.init(key, *self._inputs(blank_prompt(self.task, 1)._replace(n=0)))

    def _read(self, params: Params, prompt: Prompt, rows: Int[Array, "Q"] | None = None) -> Outputs:
        """The output at each row: from the rows before it or, for a set, from the first n."""
        backbone = self.backbone.clone(stride=self.tokenizer.stride)
        if rows is not None and PATCHES in params:  # A patch of the output has every row.
            return self._read(params, prompt)[rows]
        return jnp.asarray(backbone.apply(params, *self._inputs(prompt), rows=rows))

    def _answers(self, outputs: Outputs) -> Answers:
        return Density.from_outputs(outputs).mean[:, None] if self.components else outputs

    def activations(self, params: Params, prompt: Prompt) -> dict[str, Array]:
        """Every tapped value of one pass over a prompt. See `icljax.analysis.activations`."""
        self._check_shapes(prompt, prompt.x)
        backbone = self.backbone.clone(stride=self.tokenizer.stride)
        collections = backbone.apply(params, *self._inputs(prompt), mutable=ACTIVATIONS)[1]
        return dict(collections[ACTIVATIONS])

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        self._check_shapes(prompt, prompt.x)
        if self._as_set:
            return super().prequential(params, prompt)
        return self._answers(self._read(params, prompt.zero_padded()))

    def prequential_at(self, params: Params, prompt: Prompt, rows: Int[Array, "Q"]) -> Answers:
        self._check_shapes(prompt, prompt.x)
        if self._as_set:
            return super().prequential_at(params, prompt, rows)
        return self._answers(self._read(params, prompt.zero_padded(), rows))

    def row_losses(self, params: Params, prompt: Prompt, key: Key) -> RowLosses:
        read, loss = functools.partial(self._read, params), _log_loss if self.components else None
        if self._as_set and prompt.scored is None:
            return split_losses(self.task, read, prompt, key, loss)
        if not self.components:
            return super().row_losses(params, prompt, key)
        prompt = prompt.zero_padded()

        def row(i: Array) -> Float[Array, "E"]:
            return self._outputs(params, prompt.first(i), prompt.x[i][None])[0]

        outputs = jax.vmap(row)(jnp.arange(len(prompt.x))) if self._as_set else read(prompt)
        return _log_loss(outputs, prompt.y), prompt.weights

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return self._answers(self._outputs(params, prompt, x_query))

    def distribution(self, params: Params, prompt: Prompt, x_query: Queries) -> Density:
        if not self.components:
            return super().distribution(params, prompt, x_query)
        return Density.from_outputs(self._outputs(params, prompt, x_query))

    def _outputs(self, params: Params, prompt: Prompt, x_query: Queries) -> Outputs:
        self._check_shapes(prompt, x_query)
        (x, y, n), limit = prompt.zero_padded(), self.max_context
        if self._as_set:
            both = Prompt(jnp.vstack([x, x_query]), jnp.pad(y, ((0, len(x_query)), (0, 0))), n)
            return self._read(params, both)[len(x) :]
        if limit is not None and not isinstance(n, jax.core.Tracer) and n > limit:
            raise InputError(self._too_long(f"{n} examples and a query"))
        rows = len(x) + 1 if limit is None else limit + 1
        x, y = (jnp.pad(part, ((0, 1), (0, 0)))[:rows] for part in (x, y))

        def answer(query: Float[Array, "D"]) -> Float[Array, "E"]:
            return self._read(params, Prompt(x.at[n].set(query), y, n + 1), jnp.reshape(n, 1))[0]

        if (
            self.shares_context
            and len(x_query) >= _MIN_QUERIES_FOR_STATE
            and not {"prefix", PATCHES} & {*params}
        ):
            answer = self._answerer(params, Prompt(x, y, n))  # type: ignore[assignment]
        # A traced n cannot raise. NaN is better than the answer at another position.
        return jnp.where(n >= rows, jnp.nan, jax.vmap(answer)(x_query))

    def _answerer(self, params: Params, prompt: Prompt) -> Callable[[Array], Float[Array, "E"]]:
        """Reads the examples once. Each query is then one more token after the mixers' states."""
        (x, y, n), backbone = prompt, self.backbone
        tokens, length = self._inputs(prompt)[0], self.tokenizer.stride * n

        def read(state: Any, token: Array) -> tuple[Any, None]:
            after, counts = backbone.step(params, state, token)[0], state["position"] < length
            return optax.tree.where(counts, after, state), None

        state, _ = jax.lax.scan(read, backbone.init_state(len(tokens)), tokens)

        def answer(query: Float[Array, "D"]) -> Float[Array, "E"]:
            asked = self._inputs(Prompt(x.at[n].set(query), y, n + 1))[0]
            return backbone.step(params, state, asked[length])[1]

        return answer

    def _check_shapes(self, prompt: Prompt, x_query: Queries) -> None:
        dim, rows = self.task.dim, len(prompt.x)
        outputs = 1 if self.task.target.vocabulary else self.task.target.outputs
        shapes = (prompt.x.shape, prompt.y.shape, x_query.shape)
        if shapes != ((rows, dim), (rows, outputs), (len(x_query), dim)):
            raise InputError(
                f"x, y and x_query must be [N, {dim}], [N, {outputs}] and [Q, {dim}], not "
                f"{shapes}. Use jax.vmap for a batch of prompts."
            )
        if rows > self._rows and self.max_context is not None:
            raise InputError(self._too_long(f"{rows} rows"))

    def _too_long(self, what: str) -> str:
        return (
            f"{what} do not fit the model's {self._rows} positions. "
            "Shorten the prompt, or train with a larger model.positions."
        )
