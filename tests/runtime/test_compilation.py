"""The cache of compiled programs, through JAX's own reading and writing."""

import os
import warnings

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from icljax.runtime.compilation import keep_compiled

SETTINGS = {
    "jax_compilation_cache_dir": None,
    "jax_compilation_cache_max_size": -1,
    "jax_persistent_cache_min_compile_time_secs": 0,
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, and a JAX with no cache yet."""
    monkeypatch.setenv("HOME", str(tmp_path))
    before = {name: getattr(jax.config, name) for name in SETTINGS}
    for name, value in SETTINGS.items():
        jax.config.update(name, value)
    reset_cache()
    yield tmp_path
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def compile_anew(factor):
    def times(x):
        return factor * x

    assert jax.jit(times)(3) == factor * 3


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_torn_entry_is_replaced_in_silence(home, recwarn, kept):
    keep_compiled()
    compile_anew(2)
    (entry,) = home.glob(".cache/icljax/compiled/*/jit_times-*-cache")
    torn = int(kept * entry.stat().st_size)
    os.truncate(entry, torn)
    compile_anew(2)
    assert entry.stat().st_size > torn
    os.utime(entry, (0, 0))
    compile_anew(2)
    assert entry.stat().st_mtime == 0  # It was read, and not written again.
    assert not recwarn


def test_an_entry_without_its_access_time_does_not_block_later_ones(home, recwarn):
    keep_compiled()
    compile_anew(2)
    next(home.glob("**/jit_times-*-atime")).unlink()
    for _ in range(2):
        compile_anew(5)
    assert len(list(home.glob("**/jit_times-*-atime"))) == 1
    assert not recwarn


def test_other_warnings_are_still_shown(home, monkeypatch):
    shown = []
    monkeypatch.setattr(warnings, "showwarning", lambda message, *_: shown.append(str(message)))
    keep_compiled()
    warnings.warn("something else", stacklevel=1)
    assert shown == ["something else"]


def test_the_users_own_cache_stands(home):
    jax.config.update("jax_compilation_cache_dir", str(home / "mine"))
    keep_compiled()
    assert jax.config.jax_compilation_cache_dir == str(home / "mine")


def test_a_home_that_cannot_be_written_means_no_cache(home):
    (home / ".cache").write_text("a file")
    keep_compiled()
    assert jax.config.jax_compilation_cache_dir is None
