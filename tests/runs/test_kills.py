import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "flags",
    [pytest.param([], marks=pytest.mark.slow), pytest.param(["--history"], marks=pytest.mark.long)],
    ids=["plain", "history"],
)
def test_a_kill_in_any_phase_ends_in_the_same_bits(flags):
    kills, script = 4, Path(__file__).with_name("kills.py")
    done = subprocess.run(
        [sys.executable, script, f"--kills={kills}", "--models=3", *flags],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert set(counts) == {"training", "saving", "scoring", "reporting"}
    assert sum(counts.values()) >= kills
