"""`--check_device`: does this machine compute what a plain CPU program computes?

Each check runs icljax as a user would, on the default devices. Its reference takes another route
on the CPU: XLA in place of a kernel, a plain loop in place of the trainer, or NumPy in float64.
"""

import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from icljax.core import IcljaxError, Learner, Prompt, Task, numbered, stream
from icljax.core.shapes import Params
from icljax.kernels import ScanTiles, attention, selective_scan
from icljax.kernels.backends import gpu_forms
from icljax.learners import InContext, LeastSquares, Tabular
from icljax.models import GLA, Attention, DeltaNet, GatedDeltaNet, Hyena, Mamba, Mamba2, Mixer
from icljax.runs import ModelSpec, Store, load
from icljax.runs.stored_training import Job
from icljax.runtime.devices import cpu
from icljax.runtime.numerics import full_precision
from icljax.tasks import LinearDomains, Lorenz, MarkovChain
from icljax.training import MetaMAML, Objective, Plain, Train
from icljax.training.optimizers import optimizer
from icljax.training.trainer import Trainer

_STEPS = 4
_TASK = LinearDomains(dim=3, points=9)


class Measured(NamedTuple):
    """What the device gave, what it should have given, and the seconds of one call or step."""

    found: Any
    wanted: Any
    seconds: float

    @property
    def error(self) -> float:
        """The largest gap in any array, relative to that array's largest entry. NaN propagates."""
        pairs = zip(jax.tree.leaves(self.found), jax.tree.leaves(self.wanted), strict=True)
        arrays = [(np.asarray(a, float), np.asarray(b, float)) for a, b in pairs]
        return float(np.max([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in arrays]))


class Check(NamedTuple):
    """One row of the table."""

    name: str
    measure: Callable[[], Measured]
    tolerance: float


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the seconds of the fastest of three calls, which leaves out compiling."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def _kernel(function: Callable[..., Any], backend: str, dtype: str, *arrays: Any) -> Measured:
    """A kernel's value and gradients."""

    @functools.partial(jax.jit, static_argnums=0)
    @full_precision
    def both_passes(backend: str, *inputs: jax.Array) -> Any:
        out, pull = jax.vjp(functools.partial(function, backend=backend), *inputs)
        return out, pull(out)

    inputs = [np.asarray(array, jnp.dtype(dtype)) for array in arrays]
    placed = jax.device_put(inputs)
    found, seconds = _timed(lambda: both_passes(backend, *placed))
    with jax.default_device(cpu()):
        return Measured(found, both_passes("xla", *(x.astype("float32") for x in inputs)), seconds)


def _kernels() -> Iterator[Check]:
    """Every form that the device can run, at sizes that fill no tile exactly."""
    random = np.random.default_rng(0)
    heads = random.normal(size=(3, 2, 82, 2, 24))
    u, b, c = (random.normal(size=(2, 22, size)) for size in (40, 16, 16))
    sequence = u, random.uniform(0.001, 0.5, u.shape), -random.uniform(0.1, 4, (40, 16)), b, c
    causal = functools.partial(attention, causal=True)
    as_a_set = functools.partial(attention, context=np.array([10, 70]))  # type: ignore[arg-type]
    # The interpreter takes a minute to compile the default chunk of 16 unrolled steps.
    scan = functools.partial(selective_scan, tiles=None if gpu_forms() else ScanTiles(32, 3))
    cases: list[tuple[str, Callable[..., Any], Any, str]] = [
        ("causal attention", causal, heads, "float32"),
        ("causal attention", causal, heads, "bfloat16"),
        ("set attention", as_a_set, heads, "float32"),
        ("selective scan", scan, sequence, "float32"),
        ("selective scan", scan, sequence, "bfloat16"),
    ]
    for backend in gpu_forms() or ("interpret",):
        for name, function, arrays, dtype in cases:
            measure = functools.partial(_kernel, function, backend, dtype, *arrays)
            tolerance = 1e-4 if dtype == "float32" else 4e-2
            yield Check(f"{name}, {backend}, {dtype}", measure, tolerance)


def _model(mixer: Mixer, task: Task = _TASK) -> InContext:
    return InContext(task=task, width=16, heads=2, layers=1, mixers=(mixer,))


def _training(learner: Learner, objective: Objective, train: Train) -> Measured:
    """The loss and the gradient's norm at each of the first few steps."""
    update = optimizer(train)

    @jax.jit
    def step(params: Params, state: optax.OptState, i: int) -> tuple[Any, ...]:
        keys = numbered(jax.random.fold_in(stream(0, "check"), i), train.batch_size)
        losses = jax.vmap(lambda params, key: objective.loss(learner, params, key, i)[0], (None, 0))
        loss, gradient = jax.value_and_grad(lambda params: losses(params, keys).mean())(params)
        change, state = update.update(gradient, state, params)
        return optax.apply_updates(params, change), state, (loss, optax.tree.norm(gradient))

    with jax.default_device(cpu()):
        params = start = jax.device_get(jax.jit(learner.init)(stream(0, "init")))
        state, wanted = update.init(params), []
        for i in range(_STEPS):
            params, state, scalars = step(params, state, i)
            wanted.append(scalars)
    trainer = Trainer(learner, objective, train)
    first, key = jax.jit(trainer.init)(start), stream(0, "check")
    found, seconds = _timed(lambda: trainer.advance(trainer.place(first), key, 0, _STEPS)[1])
    return Measured([found["loss"], found["grad_norm"]], [*np.transpose(wanted)], seconds / _STEPS)


def _settings(**fields: Any) -> Train:
    return Train(steps=_STEPS, batch_size=4 * jax.device_count(), schedule="constant", **fields)


def _save_and_reload() -> Measured:
    """Predictions from a stored model, against those of its weights on the CPU."""
    spec = ModelSpec(task=_TASK, model=_model(Attention()), train=_settings(optimizer="adam"))
    with tempfile.TemporaryDirectory() as workdir:
        trained = Store(workdir).get(spec, label="")
        loaded, seconds = _timed(lambda: load(workdir))
    (x, y, *_), wanted = _predict_on_cpu(trained.params)
    found = [loaded.predict(x[:n], y[:n, 0], x[n : n + 1]) for n in range(len(x))]
    return Measured(np.concatenate(found), wanted, seconds)


def _seeds_at_once() -> Measured:
    """Predictions of seeds that trained in one program, against those of each trained alone."""

    def predictions(together: int) -> list[jax.Array]:
        train = _settings(optimizer="adam", precision="highest", together=together)
        spec = ModelSpec(task=_TASK, model=_model(Attention()), train=train)
        with tempfile.TemporaryDirectory() as workdir:
            models = Store(workdir).get_all([Job("a seed", spec, seed) for seed in range(2)])
            return [_predict_on_cpu(model.params)[1] for model in models]

    found, seconds = _timed(lambda: predictions(together=2))
    return Measured(found, predictions(together=1), seconds)


def _predict_on_cpu(params: Params) -> tuple[Prompt, jax.Array]:
    """A fixed prompt, and the prediction for each of its rows from the attention model in XLA."""
    with jax.default_device(cpu()):
        prompt = jax.device_get(jax.jit(_TASK.sample)(stream(0, "check")).prompt)
        prequential = jax.jit(_model(Attention(backend="xla")).prequential)
        return prompt, prequential(jax.device_get(params), prompt)[:, 0]


def _least_squares() -> Measured:
    """The minimum-norm fit at every context length, at Garg et al.'s size."""
    task = LinearDomains(dim=20, points=41)
    prompts = jax.device_get(jax.jit(jax.vmap(task.sample))(numbered(stream(0, "check"), 4)).prompt)
    fit = jax.jit(jax.vmap(functools.partial(LeastSquares(task=task).prequential, {})))
    found, seconds = _timed(lambda: fit(prompts))
    wanted = [
        [x[n] @ np.linalg.pinv(x[:n]) @ y[:n] for n in range(task.points)]
        for x, y in zip(prompts.x.astype(float), prompts.y.astype(float), strict=True)
    ]
    return Measured(found, np.array(wanted), seconds)


def checks() -> Iterator[Check]:
    """The kernels, training, storage and a reference learner."""
    yield from _kernels()
    exact = _settings(optimizer="adam", precision="highest")
    learners = {
        "attention": _model(Attention()),
        "Hyena": _model(Hyena(filter_width=8)),
        "Hyena by FFT": _model(Hyena(filter_width=8, convolution="fft")),
        **{cls.__name__: _model(cls()) for cls in (Mamba, Mamba2, GLA, DeltaNet, GatedDeltaNet)},
        "on tokens": _model(Attention(), MarkovChain(points=9)),
        "on trajectories": _model(Attention(), Lorenz(dim=3, points=5)),
        "on tables": Tabular(task=_TASK, width=4, heads=1, rounds=1),
    }
    for name, learner in learners.items():
        yield Check(f"training {name}", functools.partial(_training, learner, Plain(), exact), 1e-3)
    maml = MetaMAML(inner_steps=2, support_tasks=4, query_tasks=4)
    m2icl = functools.partial(_training, _model(Attention()), maml, exact)
    yield Check("training M²-ICL", m2icl, 1e-3)
    # The defaults round products to TF32 or bfloat16 on an accelerator.
    defaults = functools.partial(_training, _model(Attention()), Plain(), _settings())
    yield Check("training with the default settings", defaults, 5e-2)
    yield Check("training two seeds at once", _seeds_at_once, 1e-3)
    yield Check("save and reload", _save_and_reload, 1e-4)
    yield Check("least squares", _least_squares, 1e-3)


def check_device() -> None:
    """Prints each check's row as it finishes, and raises `IcljaxError` if any failed."""
    cpu()  # Without one there is no reference, and this says so in one line.
    print(f"jax {jax.__version__} on {jax.device_count()} × {jax.devices()[0].device_kind}\n")
    print(f"{'':6}{'check':<40}{'error':>9}{'limit':>9}{'ms a call':>11}{'total s':>9}", flush=True)
    failed = []
    for name, measure, tolerance in checks():
        start = time.perf_counter()
        try:
            result = measure()
            passed = result.error <= tolerance
            figures = f"{result.error:>9.1e}{tolerance:>9.0e}{1e3 * result.seconds:>11.2f}"
            figures += f"{time.perf_counter() - start:>9.1f}"
        except Exception as error:  # A compiler or a driver can fail in any way.
            passed, figures = False, f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        print(f"{'ok' if passed else 'FAIL':6}{name:<40}{figures}", flush=True)
        failed += [] if passed else [name]
    if failed:
        raise IcljaxError(
            f"this device failed {len(failed)} of the checks, first {failed[0]!r}. If only kernels "
            "failed, set each mixer's backend to 'xla'. Otherwise, run with JAX_PLATFORMS=cpu."
        )
    print("\nEvery check passed.")
