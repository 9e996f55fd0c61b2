"""`python -m icljax.main --check_device`."""

import numpy as np
import pytest

from icljax import device_check
from icljax.device_check import Measured
from icljax.models import Attention
from icljax.training import Plain
from icljax.training.trainer import Trainer

# The command itself, with one check that raises, one real check of a wrong kernel, and one sound.
WITH_FAULTS = """
from icljax import device_check, main
from icljax.device_check import Check, Measured
from icljax.kernels import attention

def wrong(*heads, backend, **mask):
    return attention(*heads, backend="xla", **mask) * (1 if backend == "xla" else 1.001)

device_check.attention = wrong
real = device_check.checks()
device_check.checks = lambda: [
    Check("crash", lambda: 1 / 0, 1), next(real), Check("sound", lambda: Measured(1, 1, 0), 0)
]
main.main()
"""


@pytest.mark.long
def test_a_wrong_result_fails_the_command_after_every_row(command):
    out, err = command("--check_device", python=("-c", WITH_FAULTS)).finish(1)
    crash, wrong, sound = (line.split() for line in out.splitlines()[-3:])
    assert crash[:3] == ["FAIL", "crash", "ZeroDivisionError:"]
    assert wrong[:3] == ["FAIL", "causal", "attention,"]
    assert float(wrong[-4]) == pytest.approx(2e-3, rel=0.1)  # The gradients take the factor twice.
    assert sound[:2] == ["ok", "sound"]
    assert "error: this device failed 2 of the checks, first 'crash'" in err


@pytest.mark.parametrize("found", [[1.0, np.nan], [np.inf, 2.0]])
def test_a_result_that_is_not_finite_never_passes(found):
    assert not Measured(found, [1.0, 2.0], 0).error <= 1


@pytest.mark.slow
def test_training_that_never_updates_the_weights_fails(monkeypatch):
    update = Trainer._update
    monkeypatch.setattr(Trainer, "_update", lambda *args: (args[2], update(*args)[1]))
    train = device_check._settings(optimizer="adam")
    assert device_check._training(device_check._model(Attention()), Plain(), train).error > 1e-2


@pytest.mark.long
def test_a_cpu_passes_every_check(command):
    out, _ = command("--check_device").finish()
    rows = [line for line in out.splitlines() if line.startswith("ok")]
    mixers = ("set attention", "scan", "Hyena", "FFT", "Mamba", "Mamba2", "GLA", " DeltaNet")
    for name in (*mixers, "tokens", "tables", "M²-ICL", "two seeds", "reload", "least squares"):
        assert any(name in row for row in rows), name
    assert out.endswith("Every check passed.\n")
