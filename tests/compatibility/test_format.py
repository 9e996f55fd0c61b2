"""`format1/` is a run that was stopped at step 20 of 30, as release 0.1.0 stored it."""

import shutil
from pathlib import Path

import pytest

import icljax
from icljax.runs import Store

STORED = Path(__file__).parent / "format1"
ARRAYS = ([[1, 0], [0, 1]], [1, -1], [[1, 1], [2, 0]])


def test_format_1_loads():
    assert icljax.load(STORED).predict(*ARRAYS) == pytest.approx([0.0267365, 0.0028733], abs=1e-5)


def test_format_1_is_found_by_its_name_and_resumes(spec, tmp_path):
    store = Store(shutil.copytree(STORED, tmp_path / "runs"))
    assert store.progress(spec, 0).step == 20
    assert store.get(spec).predict(*ARRAYS) == pytest.approx([-0.0080716, -0.0436859], abs=1e-4)
