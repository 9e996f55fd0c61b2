"""A key gives the prompts, first weights and losses that it gave in earlier releases.

A stored model is found by its settings, so other draws would make it stale without renaming it.
"""

import pytest

from . import probes
from .recorded import entries, read

QUICK = ("sample-", "growing-", "loss-plain", "scores-plain")
CASES = [
    pytest.param(release, label, marks=() if label.startswith(QUICK) else pytest.mark.slow)
    for release, label in entries("draws")
]


@pytest.mark.parametrize(("release", "label"), CASES)
def test_a_key_gives_the_recorded_numbers(release, label):
    case = read(release, "draws")[label]
    values = probes.DRAWS[case["probe"]](**case["arguments"])
    assert values == pytest.approx(case["values"], rel=1e-4, abs=1e-4)
