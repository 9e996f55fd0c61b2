"""Can a transformer perform each classic meta-learner? Wu et al. 2025, theorems 3.1 to 3.4."""

import functools
from collections.abc import Iterator
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, Range, Task, numbered, register, stream
from icljax.core.limits import Positive, SampleSize
from icljax.core.shapes import Key
from icljax.evaluation import Estimate, Match, Scores, Series, regions
from icljax.experiments.study import Claims, Figures, Study
from icljax.learners import CNP, MAML, Constructed, FixedMatchNet, FixedProtoNet
from icljax.learners.neural.constructions import label_aware_weights, relu_norm_error
from icljax.learners.neural.metric_based import prototypes
from icljax.reporting import Boundaries, Line, Matrix, Plot, Table, interval_note, result_rows
from icljax.reporting.models import Models
from icljax.reporting.pictures import region_rows
from icljax.reporting.tables import Row
from icljax.runs import ModelSpec
from icljax.runs.memory import require_scoring
from icljax.runtime.devices import cpu
from icljax.runtime.limits import require_memory
from icljax.runtime.programs import Program
from icljax.tasks import Prototype

_SHOWN_EXAMPLES = 5
_PROMPTS_AT_ONCE = 4
_STATEMENTS = {
    "gradient_step": "3.1: two layers take a gradient step on an affine model",
    "matchnet": "3.2: one layer is MatchNet, up to scale",
    "protonet": "3.3: C + 1 layers are ProtoNet",
    "amortized": "3.4: two layers are an amortized learner",
    "protonet_relu": "3.3 holds with a ReLU network for the norm, within its relative bound",
    "network_step": (
        "3.1: with a feed-forward block, two layers take a gradient step on a ReLU network"
    ),
}


def _unit(scores: Float[Array, "N C"]) -> Float[Array, "N C"]:
    size = jnp.abs(scores).max(axis=1, keepdims=True)
    return scores / jnp.where(size > 0, size, 1)


def differences(learner: Constructed, prompt: Prompt, built: Array, direct: Array) -> Array:
    """The largest gap between the two's scores at each row of a prompt."""
    if isinstance(learner.algorithm, FixedMatchNet):
        built, direct = _unit(built), _unit(direct)
    gaps = jnp.abs(built - direct)
    if learner.directions:
        means = jax.vmap(lambda n: prototypes(prompt.first(n))[0])(jnp.arange(len(gaps)))
        gaps /= jnp.linalg.norm(means - prompt.x[:, None], axis=-1)
    return gaps.max(axis=1)


def _largest(gaps: np.ndarray) -> Estimate:
    worst = float(gaps.max())
    return Estimate(worst, worst, worst, "cases", gaps.size)


@register("constructions")
class Constructions(Study):
    """Each construction beside its algorithm, in float64. Nothing is trained.

    Attributes:
      directions: Units a plane in the ReLU network for ProtoNet's norm.
      tolerance: The largest gap that counts as rounding.
    """

    title = "Transformers that perform meta-learners"
    claim_fields = ("tolerance",)

    task: Task = Prototype(classes=3)
    test_prompts: SampleSize = 256
    directions: Annotated[int, Range(4, 4096)] = 64
    tolerance: Positive = 1e-9

    def check(self) -> None:
        if not self.task.target.categorical:
            raise FieldError("task.kind", "the theorems are about classes. Try 'prototype'.")
        if self.directions % 2:
            raise FieldError("directions", f"must be even, as in {self.directions + 1}.")
        if (width := (self.task.dim + 3) * (self.task.target.outputs + 1)) > 512:
            problem = f"(dim + 3) × (classes + 1) is {width:,}, and the limit is 512. Lower one."
            raise FieldError("task", problem)

    @property
    def _learners(self) -> dict[str, Constructed]:
        """The construction behind each of the statements."""
        task, construct = self.task, functools.partial(Constructed, task=self.task)
        step = MAML(task=task, layers=0, inner_steps=1, inner_rate=0.1, inner_loss="squared")
        protonet = construct(algorithm=FixedProtoNet(task=task))
        return {
            "gradient_step": construct(algorithm=step),
            "matchnet": construct(algorithm=FixedMatchNet(task=task)),
            "protonet": protonet,
            "amortized": construct(algorithm=CNP(task=task, encoder=False)),
            "protonet_relu": protonet.replace(directions=self.directions),
            "network_step": construct(algorithm=step.replace(layers=1, width=4, inner_loss="task")),
        }

    def _bound(self, learner: Constructed) -> float:
        """The largest gap between a construction and its algorithm that its theorem allows."""
        if learner.directions:
            return relu_norm_error(self.task.dim, learner.directions) + 1e3 * self.tolerance
        return self.tolerance

    def _label_aware(self) -> Match:
        """Proposition D.1, for random orthonormal embeddings and random wanted weights."""
        classes, random, gaps = self.task.target.outputs, np.random.default_rng(0), []
        for _ in range(min(self.test_prompts, 1024)):
            u = np.linalg.qr(random.normal(size=(2 * classes, classes + 1)))[0].T
            wanted = random.normal(size=(classes + 1, classes + 1))
            gaps.append(np.abs(u @ label_aware_weights(u, wanted) @ u.T - wanted).max())
        statement = "Proposition D.1: attention can weigh each pair of labels by any number."
        return Match("label_aware", statement, _largest(np.array(gaps)), self.tolerance)

    def models(self) -> dict[str, ModelSpec]:
        return {}

    def preflight(self) -> None:
        kept = 8 * 18 * self.seeds * self.test_prompts * self.task.points
        require_memory(kept, "keeping the scores", "test_prompts, task.points or seeds")
        require_scoring(self._learners["protonet_relu"], _PROMPTS_AT_ONCE)

    def _measure(self, learner: Constructed) -> Float[np.ndarray, "3 seeds prompts N"]:
        """The gap, the transformer's accuracy and the algorithm's. Each prompt has its own θ."""

        def one(key: Key) -> Array:
            prompt, truth, _ = self.task.sample(key)
            params = jax.tree.map(
                lambda w: jax.random.normal(jax.random.fold_in(key, w.size), w.shape) / len(w),
                learner.init(key),
            )
            built, direct = (g.prequential(params, prompt) for g in (learner, learner.algorithm))
            scores = (self.task.metric(answers, truth) for answers in (built, direct))
            return jnp.stack([differences(learner, prompt, built, direct), *scores])

        run = Program(lambda keys: jax.lax.map(one, keys, batch_size=_PROMPTS_AT_ONCE), self.task)
        keys = (numbered(stream(seed, "test"), self.test_prompts) for seed in self.seed_numbers)
        return np.moveaxis(np.stack([run(each) for each in keys]), 2, 0)

    def _token_rows(self, name: str, learner: Constructed) -> Iterator[Row]:
        x, y, _ = self.task.sample(stream(0, "tokens")).prompt
        n = min(_SHOWN_EXAMPLES, len(x) - 1)
        transformer = learner.transformer(learner.init(stream(0, "init")))
        states = jax.jit(transformer.tokens)(Prompt(x[:n], y[:n], n), x[n])
        for layer, tokens in enumerate(np.asarray(states)):
            for token, values in zip([*range(1, n + 1), "query"], tokens, strict=True):
                for row, value in zip(transformer.names, values.tolist(), strict=True):
                    condition = f"after layer {layer}" if layer else "input"
                    labels = {"construction": name, "condition": condition, "row": row}
                    yield labels | {"column": token, "mean": value}

    def observe(self, models: Models, scores: Scores) -> None:
        tokens, boundaries, sizes = [], [], range(self.task.points)  # type: ignore[var-annotated]
        for name, learner in self._learners.items():
            with jax.enable_x64(True), jax.default_device(cpu()):  # A TPU has no float64.
                gaps, built, direct = (Series(values, sizes) for values in self._measure(learner))
            scores.series["transformer", name, "accuracy"] = built
            scores.series["algorithm", name, "accuracy"] = direct
            scores.series["transformer", name, "gap"] = gaps
            if not learner.directions:
                tokens += self._token_rows(name, learner)
                params = learner.init(stream(0, "init"))
                pair = {"algorithm": (learner.algorithm, params), "transformer": (learner, params)}
                drawn = regions(pair, self.task, stream(0, "boundaries"), min(16, self.task.points))
                boundaries += region_rows(drawn, name)
        scores.tables |= {"tokens": Table(tokens), "boundaries": Table(boundaries)}

    def claims_from(self, scores: Scores) -> Claims:
        for name, learner in self._learners.items():
            gap = _largest(scores.of("transformer", name, "gap"))
            yield Match(name, f"Theorem {_STATEMENTS[name]}.", gap, self._bound(learner))
        yield self._label_aware()

    def tables(self, scores: Scores) -> dict[str, Table]:
        summary = []
        for name, learner in self._learners.items():
            transformer = learner.transformer(learner.init(stream(0, "init")))
            gap, accuracy = scores.of("transformer", name, "gap"), scores.last("transformer", name)
            row: Row = {"construction": name, "layers": len(transformer.layers)}
            row |= {"width": len(transformer.names), "largest_gap": float(gap.max())}
            row |= {"bound": self._bound(learner), "accuracy": float(accuracy.mean())}
            summary.append(row)
        caption = "Each construction, and its accuracy with the most examples."
        results = result_rows(scores.select(metric="accuracy"))
        return {"results": Table(results), "summary": Table(summary, caption)}

    def figures(self, scores: Scores) -> Figures:
        lines = [Line("transformer", "Transformer", 0), Line("algorithm", "Algorithm", 1, "--")]
        caption = f"The curves coincide if the theorems hold. Bands are {interval_note(scores)}"
        yield Plot("accuracy", caption, lines, "Accuracy", log_y=False)
        yield Boundaries("boundaries", "Decision regions from the same examples.")
        for name in dict.fromkeys(row["construction"] for row in scores.tables["tokens"].rows):
            caption = f"The tokens of the {name.replace('_', ' ')} construction, layer by layer."
            where = {"construction": name}
            yield Matrix(f"tokens_{name}", f"{caption} Colours stop at ±2.", "tokens", where=where)

    def method(self, scores: Scores) -> Iterator[str]:
        yield from (
            "Each transformer is the generic layer of equations 11 and 16, applied to written-down "
            "weights. It is compared with the algorithm in float64, at every context size from 0.",
            "The effect is the largest gap in any score, so one counterexample contradicts a "
            "theorem. MatchNet's scores are first scaled to a largest size of 1. The ReLU "
            "network's gap is relative to the true distance.",
            "The gradient step's start and the amortized learner's network are drawn afresh for "
            "each prompt. They are not trained, so the latter's accuracy is at chance.",
        )
