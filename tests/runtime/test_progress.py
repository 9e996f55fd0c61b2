import re

import pytest

from icljax.runtime import progress
from icljax.runtime.progress import advance_run, stage, tracked, whole_run

SHOW = """
from icljax.runtime.progress import tracked, whole_run
list(tracked("alone", "item", range(3)))
with whole_run(1):
    list(tracked("within", "item", range(3)))
"""


def test_all_stages_move_one_bar_whose_time_left_follows_the_pace(capsys, monkeypatch):
    clock = iter([0] * 3 + [60] * 99)
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    with whole_run(80):
        with stage("training", lambda: 40, total=100, initial=50, unit="step") as report:
            report(75)
        assert list(tracked("scoring", "type", "ab")) == ["a", "b"]
        advance_run("more than was forecast", 500)
        with stage("last", total=1, unit="step"):
            pass
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1
    assert "01:20 left, training (step 50 of 100)" in shown
    # A quarter took 60 seconds in place of 20, which doubles the forecast for the rest.
    assert re.search(r"25%\S+ +\| 02:00 left, scoring \(type 0 of 2\)", shown)
    assert re.search(r"97%.* left, last", shown) and re.search(r"100%.* done in 01:00", shown)


def test_bars_obey_tqdm_disable(command):
    assert not command(python=("-c", SHOW), TQDM_DISABLE="1").finish()[1]


def test_a_stage_that_ends_early_does_not_claim_its_last_step(capsys):
    with pytest.raises(KeyboardInterrupt), whole_run(10):
        with stage("training", lambda: 10, total=100, unit="step") as report:
            report(30)
        raise KeyboardInterrupt
    assert re.search(r"30%.*training \(step 30 of 100\)", capsys.readouterr().err.split("\r")[-1])
