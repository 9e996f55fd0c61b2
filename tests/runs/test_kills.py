import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("kills", [4])
def test_a_kill_in_any_phase_ends_in_the_same_bits(kills):
    script = Path(__file__).with_name("kills.py")
    done = subprocess.run(
        [sys.executable, script, f"--kills={kills}", "--models=3"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert set(counts) == {"training", "saving", "scoring", "reporting"}
    assert sum(counts.values()) >= kills
