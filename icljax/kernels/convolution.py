"""Causal convolutions along time, with one filter a channel."""

from typing import Literal, get_args

import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.kernels.arrays import accumulator
from icljax.kernels.nonfinite import first_true, nan_where, zero_nonfinite

Method = Literal["auto", "fft", "direct"]
Signal = Float[Array, "time channels"]

_MAX_DIRECT_STEPS = 64


def short_convolution(u: Signal, taps: Float[Array, "taps channels"]) -> Signal:
    """A sum of a few delayed copies of `u`. The last tap weighs the current step."""
    y = taps[-1] * u
    for delay in range(1, min(len(taps), len(u))):
        y += taps[-1 - delay] * jnp.pad(u[:-delay], ((delay, 0), (0, 0)))
    return jnp.asarray(y)


def long_convolution(u: Signal, h: Signal, *, method: Method = "auto") -> Signal:
    """y[t] = Σ h[t − s] u[s] over s ≤ t, for a filter as long as the signal.

    "direct" takes time² operations and is exactly causal. "fft" takes time × log(time), and its
    rounding lets every input touch every output: in each channel, y is off by at most
    ε log₂(2 time) ‖h‖₂ ‖u‖₂, where ε is 1.2e-7 in float32. "auto" is "direct" up to 64 steps.
    Under each method, NaN or infinity reaches no output before its own step.
    """
    if method not in get_args(Method):
        raise InputError(f"long_convolution: {unknown('method', method, get_args(Method))}")
    if jnp.ndim(u) != 2 or jnp.shape(u) != jnp.shape(h):
        shapes = [jnp.shape(u), jnp.shape(h)]
        raise InputError(f"long_convolution: u and h must each be [time, channels], not {shapes}.")
    time, dtype = len(u), accumulator(jnp.result_type(u, h))
    u, h = jnp.asarray(u, dtype), jnp.asarray(h, dtype)
    direct = method == "direct" or (method == "auto" and time <= _MAX_DIRECT_STEPS)
    y = (_direct if direct else _by_fft)(zero_nonfinite(u), zero_nonfinite(h))
    steps = jnp.arange(time)[:, None]
    first = first_true(~(jnp.isfinite(u) & jnp.isfinite(h)), steps, axis=0)
    return nan_where(steps >= first, y)


def _direct(u: Signal, h: Signal) -> Signal:
    """Row s of `delays` is h delayed by s steps. Reshaping builds it, so no gradient scatters."""
    time, channels = h.shape
    repeated = jnp.tile(jnp.pad(h.T, ((0, 0), (0, time))), time)[:, : time * (2 * time - 1)]
    delays = repeated.reshape(channels, time, 2 * time - 1)[..., :time]
    return jnp.einsum("cst,sc->tc", delays, u, precision="highest")


def _by_fft(u: Signal, h: Signal) -> Signal:
    from scipy.fft import next_fast_len

    time = len(u)
    size = next_fast_len(2 * time - 1, real=True)  # The end must not wrap onto the start.
    return jnp.fft.irfft(jnp.fft.rfft(u.T, size) * jnp.fft.rfft(h.T, size), size)[:, :time].T
