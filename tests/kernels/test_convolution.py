import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax import InputError
from icljax.kernels import long_convolution

convolve = jax.jit(long_convolution, static_argnames="method")


def exact(u, h):
    pairs = zip(u.T.astype(float), h.T.astype(float), strict=True)
    return np.transpose([np.convolve(*pair)[: len(u)] for pair in pairs])


def bound(u, h):
    norms = np.linalg.norm([u, h], axis=1).prod(axis=0)
    return np.finfo(np.float32).eps * np.log2(2 * len(u)) * norms


@pytest.mark.parametrize(
    ("time", "method"), [(1, "fft"), (22, "fft"), (22, "direct"), (513, "auto")]
)
@given(seed=st.integers(0, 10**6), offset=st.sampled_from([0, 5]), spike=st.sampled_from([1, 1e6]))
def test_rounding_stays_within_the_stated_bound(time, method, seed, offset, spike):
    """With a spike at the end, this bounds how far a later token can leak into earlier outputs."""
    u, h = np.random.default_rng(seed).standard_normal((2, time, 3), np.float32) + offset
    u[-1] *= spike
    assert (np.abs(convolve(u, h, method=method) - exact(u, h)) <= bound(u, h)).all()


def test_the_direct_form_leaks_nothing():
    u, h = np.random.default_rng(0).standard_normal((2, 22, 3), np.float32)
    spiked = u.copy()
    spiked[10:] *= 1e20
    np.testing.assert_array_equal(*(convolve(x, h, method="direct")[:10] for x in (u, spiked)))


def test_bad_input():
    with pytest.raises(InputError, match=r"\[time, channels\]"):
        long_convolution(np.ones((4, 2)), np.ones((3, 2)))
    with pytest.raises(InputError, match="Did you mean 'fft'"):
        long_convolution(np.ones((4, 2)), np.ones((4, 2)), method="ftt")
