"""The contract of tasks and learners, as a check that anyone can run."""

import jax
import jax.numpy as jnp
import numpy as np

from icljax.core.errors import InputError
from icljax.core.keys import numbered, stream
from icljax.core.learner import Learner
from icljax.core.prompt import Prompt
from icljax.core.shapes import Key, Params
from icljax.core.targets import Target
from icljax.core.task import Sample, TableTask, Task, validate


class ConformanceError(AssertionError):
    """A task or learner breaks its contract."""


def check(subject: Task | Learner, params: Params = None, *, tolerance: float = 1e-3) -> None:
    """Raises `ConformanceError`, naming the rule, if a task or a learner breaks its contract.

    Args:
      subject: A task, or a learner, which is tried on prompts from its own task.
      params: The learner's parameters; by default, freshly initialised ones.
      tolerance: Absolute and relative tolerance between two routes to the same value.
    """
    if not isinstance(subject, Task | Learner):
        raise InputError(
            f"cannot check {subject!r:.60}. Pass a task such as MyTask(dim=2), a learner, or for "
            "a mixer InContext(task=task, mixers=(MyMixer(),))."
        )
    rules = _Rules(type(subject).__name__, tolerance)
    with jax.default_matmul_precision("highest"):
        if isinstance(subject, Task):
            _check_task(subject, rules)
        else:
            params = jax.jit(subject.init)(stream(0, "check init")) if params is None else params
            _check_learner(subject, params, rules)


def validate_prompts(task: Task, prompts: int = 256) -> None:
    """Raises `InputError` if a few of a task's prompts have ids out of range, or a faulty mask."""
    # Compiling the sampler is worth it only if there is something to check.
    if task.most_scored or type(task.target).validate is not Target.validate:
        validate(task, jax.jit(jax.vmap(task.sample))(numbered(stream(0, "check"), prompts)).prompt)


class _Rules:
    def __init__(self, name: str, tolerance: float) -> None:
        self.name, self.tolerance = name, tolerance

    def hold(self, condition: object, rule: str) -> None:
        if not condition:
            raise ConformanceError(f"{self.name} breaks the rule: {rule}.")

    def agree(self, got: object, want: object, rule: str) -> None:
        for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
            self.hold(np.shape(a) == np.shape(b), rule)
            self.hold(np.allclose(a, b, self.tolerance, self.tolerance), rule)


def _check_task(task: Task, rules: _Rules) -> None:
    keys = numbered(stream(0, "check"), 64)

    def draw(key: Key) -> Sample:
        """A sample with zeros in its missing cells, so that it can be compared."""
        sample = task.sample(key)
        x = jnp.where(jnp.isnan(sample.prompt.x) & task.missing_cells, 0, sample.prompt.x)
        return sample._replace(prompt=sample.prompt._replace(x=x))

    sample = draw(keys[0])
    (x, y, _), rows = sample.prompt, task.points
    rules.hold(x.shape == (rows, task.dim), f"inputs are [points, dim], not {x.shape}")
    rules.agree(draw(keys[0]), sample, "the same key gives the same sample")
    batch = jax.device_get(jax.jit(jax.vmap(draw))(keys))
    rules.hold(all(np.isfinite(a).all() for a in jax.tree.leaves(batch)), "samples are finite")
    rules.agree(jax.tree.map(lambda a: a[0], batch), sample, "jit and vmap change nothing")
    rules.hold(np.ptp(batch.prompt.x, axis=0).any(), "other keys give other prompts")
    try:
        validate(task, batch.prompt)
    except InputError as error:
        raise ConformanceError(f"{rules.name} breaks its contract: {error}") from None
    for holds, rule in task.target.rules(batch.prompt, batch.truth):
        rules.hold(holds, rule)
    if task.target.vocabulary or isinstance(task, TableTask):
        return  # Their labels are not a function of each row's input, so they have no `truth`.
    # Noisy inputs are not the ones that were labelled.
    clean = np.array_equal(task.observe_inputs(keys[0], x, jnp.ones(task.dim)), x)
    clean &= not (task.noise and np.array_equal(sample.truth, y))  # It is scored on noisy labels.
    truth = sample.truth if clean else task.truth(sample.function, x)
    rules.agree(task.truth(sample.function, x[-1:]), truth[-1:], "truth acts row by row")
    for score in (task.loss(y, y), task.metric(y, sample.truth)):
        rules.hold(score.shape == (rows,), "loss and metric give one number a row")
    narrow = jax.jit(task.sample)(keys[0], task.sample_domain(keys[1]), n=1, dims=1)
    rules.hold(np.isfinite(narrow.prompt.y).all(), "one active dimension gives finite labels")


def _check_learner(learner: Learner, params: Params, rules: _Rules) -> None:
    task, outputs = learner.task, learner.task.target.outputs
    batch = jax.jit(jax.vmap(task.sample))(numbered(stream(0, "check"), 2)).prompt
    prompt, other = (jax.tree.map(lambda a, i=i: a[i], batch) for i in range(2))
    predict, prequential = jax.jit(learner.predict), jax.jit(learner.prequential)
    rows, queries = task.points, other.x[:3]
    n = min(rows - 1, max(2, rows // 2))
    context = prompt.first(n)

    def then(tail: Prompt, x_from: int, y_from: int) -> Prompt:
        x = prompt.x.at[x_from:].set(tail.x[x_from:])
        return prompt._replace(x=x, y=prompt.y.at[y_from:].set(tail.y[y_from:]))

    answers, steps = predict(params, context, queries), prequential(params, prompt)
    rules.hold(answers.shape == (len(queries), outputs), "predict gives [queries, outputs]")
    rules.hold(steps.shape == (rows, outputs), "prequential gives [rows, outputs]")
    rules.hold(np.isfinite(predict(params, prompt.first(0), queries)).all(), "n = 0 is finite")

    if task.most_scored:
        some = jnp.array([n, 0])
        chosen = jax.jit(learner.prequential_at)(params, prompt, some)
        rules.agree(chosen, steps[some], "prequential_at agrees with prequential")

    invalid = 2**30 if jnp.issubdtype(prompt.x.dtype, jnp.integer) else jnp.nan
    junk = Prompt(jnp.full_like(prompt.x, invalid), jnp.full_like(prompt.y, invalid), rows)
    padded, cut = then(junk, n, n).first(n), Prompt(prompt.x[:n], prompt.y[:n], n)
    for same in (padded, cut):
        rules.agree(predict(params, same, queries), answers, "padding has no effect")
    rules.agree(prequential(params, padded)[:n], steps[:n], "padding has no effect")
    alone = predict(params, context, queries[1:2])
    rules.agree(alone, answers[1:2], "other queries have no effect")
    changed = prequential(params, then(other, n + 1, n))[: n + 1]
    rules.agree(changed, steps[: n + 1], "a row's own target and later rows have no effect")
    for i in sorted({0, 1, n, rows - 1}):
        row = predict(params, prompt.first(i), prompt.x[i : i + 1])[0]
        rules.agree(row, steps[i], "prequential agrees with predict")

    rules.agree(learner.predict(params, context, queries), answers, "jit changes nothing")
    together = jax.jit(jax.vmap(learner.prequential, (None, 0)))(params, batch)
    rules.agree(together[0], steps, "vmap changes nothing")
    if learner.order_invariant:
        order = jnp.arange(rows).at[:n].set(jnp.roll(jnp.arange(n), 1))
        shuffled = context._replace(x=prompt.x[order], y=prompt.y[order])
        rules.agree(predict(params, shuffled, queries), answers, "order has no effect, as claimed")
