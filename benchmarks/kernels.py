"""Times attention and the selective scan, forward plus backward, beside their peers.

    python benchmarks/kernels.py [--form triton|mosaic] [--out FILE.json]

On a GPU that runs the Pallas kernels, it checks one form of each against its target and then sweeps
the tile sizes until the time limit. Elsewhere it times XLA and its peers, at smaller sizes.
"""

import argparse
import functools
import importlib.util
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from icljax.kernels import AttentionTiles, ScanTiles, attention, selective_scan
from icljax.kernels.backends import gpu_forms
from icljax.reporting import text
from icljax.runs.provenance import environment

Row = dict[str, Any]
Timer = Callable[[], Row]
Compiler = Callable[[], Timer]


class Case(NamedTuple):
    """`shape` is (batch, time, heads, head_dim), or for the scan (batch, time, D, N)."""

    kernel: str
    shape: tuple[int, int, int, int]
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.kernel} {'x'.join(map(str, self.shape))} {self.dtype}"

    def inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        if self.kernel == "attention":
            return list(rng.standard_normal((3, *self.shape), np.float32))
        batch, steps, channels, states = self.shape
        u, b, c = (rng.normal(size=(batch, steps, n)) for n in (channels, states, states))
        return [u, rng.uniform(0.001, 0.1, u.shape), -rng.uniform(1, 16, (channels, states)), b, c]


SHORT = [Case("attention", (64, tokens, 8, 32)) for tokens in (82, 202)]
LONG = [Case("attention", (4, 4096, 8, 64), dtype) for dtype in ("float32", "bfloat16")]
LONGEST = Case("attention", (4, 16384, 8, 64))
SCANS = [Case("scan", (64, 82, 1024, 16)), Case("scan", (8, 2048, 1024, 16))]
WITHOUT_PALLAS = [SHORT[0], Case("scan", (64, 82, 128, 16)), Case("scan", (4, 82, 128, 16))]

# The case, how its peers' names begin, and how many times faster than the best of them to be.
TARGETS = [
    *[(case, "xla", 1.0) for case in SHORT],
    *[(case, peer, ratio) for case in LONG for peer, ratio in (("xla", 2.0), ("pytorch", 0.7))],
    *[(case, "xla", 3.0) for case in SCANS],
]


def sequential_scan(*inputs: jax.Array, unroll: int = 1) -> jax.Array:
    """The textbook form, with each step recomputed in the backward pass."""
    u, delta, a, b, c = inputs

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(h: jax.Array, now: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
        u, delta, b, c = now
        h = jnp.exp(delta[..., None] * a) * h + (delta * u)[..., None] * b[:, None]
        return h, jnp.sum(h * c[:, None], axis=-1)

    steps = [x.swapaxes(0, 1) for x in (u, delta, b, c)]
    return jax.lax.scan(step, jnp.zeros((len(u), *a.shape)), steps, unroll=unroll)[1].swapaxes(0, 1)


def associative_scan(*inputs: jax.Array) -> jax.Array:
    """The parallel form, which holds every state."""
    u, delta, a, b, c = inputs
    steps = (jnp.exp(delta[..., None] * a), (delta * u)[..., None] * b[:, :, None])
    _, h = jax.lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), steps, axis=1)
    return jnp.sum(h * c[:, :, None], axis=-1)


def milliseconds(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The median of five rounds, each of enough calls to hide the cost of launching one."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    timed(2)
    calls = int(np.clip(0.02 / timed(1), 1, 200))
    return 1e3 * statistics.median(timed(calls) for _ in range(5))


@functools.cache
def device_inputs(case: Case) -> list[jax.Array]:
    return [jnp.asarray(x, case.dtype) for x in case.inputs()]


def compile_jax(function: Callable[..., jax.Array], case: Case) -> Timer:
    def both_passes(*inputs: jax.Array) -> Any:
        out, pull = jax.vjp(function, *inputs)
        return pull(out)

    inputs = device_inputs(case)
    both, forward = (jax.jit(f).lower(*inputs).compile() for f in (both_passes, function))
    return lambda: {
        "ms": milliseconds(lambda: both(*inputs), jax.block_until_ready),
        "forward_ms": milliseconds(lambda: forward(*inputs), jax.block_until_ready),
        "scratch_mb": both.memory_analysis().temp_size_in_bytes / 1e6,
    }


def time_pytorch(case: Case) -> Row:
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    torch.set_float32_matmul_precision("high")  # TF32, as JAX has by default.
    inputs = [
        torch.tensor(x, device=device, dtype=getattr(torch, case.dtype), requires_grad=True)
        for x in case.inputs()
    ]

    def both_passes() -> Any:
        heads_first = (x.transpose(1, 2) for x in inputs)
        out = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True)
        return torch.autograd.grad(out, inputs, out.detach())

    return {"ms": milliseconds(both_passes, lambda grads: grads[0][0, 0, 0, 0].item())}


def ours(case: Case, backend: str, tiles: Any = None) -> Compiler:
    function = functools.partial(attention, causal=True) if case.kernel == "attention" else None
    bound = functools.partial(function or selective_scan, backend=backend, tiles=tiles)
    return functools.partial(compile_jax, bound, case)


def peers(case: Case) -> Iterator[tuple[str, Compiler]]:
    yield "xla (icljax)", ours(case, "xla")
    if case.kernel == "scan":
        forms = {
            "xla sequential": sequential_scan,
            "xla unrolled": functools.partial(sequential_scan, unroll=8),
            "xla associative": associative_scan,
        }
    else:
        dense = functools.partial(jax.nn.dot_product_attention, is_causal=True)
        forms = {"xla (jax.nn)": functools.partial(dense, implementation="xla")}
        if case.dtype == "bfloat16":  # cuDNN has no float32.
            forms["cudnn"] = functools.partial(dense, implementation="cudnn")
        if importlib.util.find_spec("torch"):
            yield "pytorch", lambda: functools.partial(time_pytorch, case)
    for name, form in forms.items():
        yield name, functools.partial(compile_jax, form, case)


def tilings(case: Case, backend: str) -> Iterator[Any]:
    if backend == "mosaic":  # It fixes every other size.
        if case.kernel == "scan":
            yield from (ScanTiles(64, steps) for steps in (4, 2, 16))
        else:
            yield from (AttentionTiles(64, keys) for keys in (64, 32, 16))
        return
    if case.kernel == "scan":
        for channels, steps, values in itertools.product((16, 32, 8), (8, 4), (8, 4)):
            yield ScanTiles(channels, steps, channels * case.shape[3] // (32 * values) or 1)
        return
    sides, options = [(32, 32), (16, 16), (32, 16), (64, 32), (64, 16)], [(2, 1), (4, 2), (1, 1)]
    if case.shape[1] > 256:
        sides = [(128, 64), (64, 64), (64, 32), (128, 32), (64, 128)]
        options = [(4, 3), (8, 3), (4, 2)]
    for (warps, stages), side in itertools.product(options, sides):
        yield AttentionTiles(*side, warps, stages)


def plan(backend: str) -> Iterator[tuple[Case, str, Compiler]]:
    """What to time, the most important first. The sweep takes the cases in turn."""
    cases = WITHOUT_PALLAS if backend == "xla" else [*SHORT, *LONG, *SCANS]
    for case in cases:
        if backend != "xla":
            yield case, f"pallas ({backend})", ours(case, backend)
        yield from ((case, *peer) for peer in peers(case))
    if backend != "xla":
        yield LONGEST, f"pallas ({backend})", ours(LONGEST, backend)
        for turn in itertools.zip_longest(*(tilings(case, backend) for case in cases)):
            for case, tiles in zip(cases, turn, strict=True):
                if tiles:
                    yield case, f"sweep {tiles}", ours(case, backend, tiles)


def compiled_ahead(backend: str) -> Iterator[tuple[Case, str, Future[Timer]]]:
    """The plan, with the sweep compiled in parallel groups. Nothing compiles during a timing."""
    for sweep, entries in itertools.groupby(plan(backend), lambda e: e[1].startswith("sweep")):
        threads = os.cpu_count() if sweep else 1  # XLA's own forms time candidates as they compile.
        while group := list(itertools.islice(entries, threads)):
            with ThreadPoolExecutor(threads) as pool:
                ready = [(case, form, pool.submit(compiler)) for case, form, compiler in group]
            yield from ready


def verdicts(rows: list[Row]) -> list[Row]:
    """Each target, with the default tiles, beside the best tiles that the sweep found."""

    def best(case: Case, prefix: str) -> Row | None:
        timed = [r for r in rows if r["case"] == str(case) and r["form"].startswith(prefix)]
        return min((r for r in timed if r["ms"]), key=lambda r: r["ms"], default=None)

    found = []
    for case, prefix, target in TARGETS:
        default, peer, swept = (best(case, name) for name in ("pallas", prefix, "sweep"))
        if default and peer:
            ratio = peer["ms"] / default["ms"]
            labels = {"case": str(case), "against": peer["form"], "ratio": ratio, "target": target}
            tuned = swept and f"{peer['ms'] / swept['ms']:.2f} with {swept['form'][6:]}"
            found.append(labels | {"met": ratio >= target, "best_swept": tuned})
    short, long = best(LONG[0], "pallas"), best(LONGEST, "pallas")
    if short and long:
        ratio = long["scratch_mb"] / max(short["scratch_mb"], 1e-6)
        labels = {"case": str(LONGEST), "against": "its memory at a quarter of the length"}
        found.append(labels | {"ratio": ratio, "target": 4, "met": ratio < 4.4, "best_swept": None})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, help="where to write every figure, as JSON")
    parser.add_argument("--seconds", type=float, default=420, help="start no timing after this")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves PyTorch some memory.
    forms = [*gpu_forms(), "xla"]
    parser.add_argument("--form", choices=forms, default=forms[0], help="which kernels to time")
    options = parser.parse_args()
    deadline, rows = time.monotonic() + options.seconds, []
    for case, form, timer in compiled_ahead(options.form):
        if time.monotonic() > deadline:
            print("Out of time: the rest was not measured.")
            break
        row = {"case": str(case), "form": form, "ms": None, "scratch_mb": None, "error": None}
        try:
            row |= timer.result()()
        except Exception as error:  # A tiling may not fit, and a peer may lack this GPU.
            row["error"] = " ".join(str(error).split())[:120]
        print(f"{case!s:<36}{form:<66}{row['error'] or text.cell(row['ms']) + ' ms'}", flush=True)
        rows.append(row)
        if options.out:
            report = {"environment": environment(), "timings": rows, "targets": verdicts(rows)}
            options.out.write_text(json.dumps(report, indent=2))
    found = verdicts(rows)
    print(
        "", text.table(found) if found else "No Pallas kernel ran: no target was tested.", sep="\n"
    )


if __name__ == "__main__":
    main()
