"""Near-duplicates are never both shown and scored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax import InputError
from icljax.images import Embedder, Roles, embed
from icljax.images.domains import load_domains
from icljax.images.duplicates import duplicate_groups
from icljax.tasks import Episodes

LABELS = np.repeat(np.arange(3), 16)


def distinct(seed, dim=32):
    """Tight classes, far from the origin and from each other."""
    rng = np.random.default_rng(seed)
    return (100 + 10 * rng.normal(size=(3, dim))[LABELS] + rng.normal(size=(48, dim))).astype("f")


def nearly(rows):
    return rows + 0.05 * np.random.default_rng(9).normal(size=rows.shape).astype("f")


@given(st.integers(0, 100), st.sampled_from([2, 8, 32, 512]))
def test_distinct_rows_are_not_grouped_in_any_number_of_dimensions(seed, dim):
    assert len({*duplicate_groups(distinct(seed, dim), LABELS, np.arange(48))}) == 48


def test_frames_are_grouped_by_default_and_join_the_groups_that_are_given(tmp_path):
    features, given = nearly(distinct(0)[::4].repeat(4, axis=0)), np.arange(48)
    given[4] = 0
    np.savez(tmp_path / "a.npz", features=features, labels=LABELS, groups=given)
    assert embed(tmp_path / "a.npz").groups.tolist() == [0] * 4 + np.arange(11).repeat(4).tolist()


def loaded(folder, test):
    for name, features in {"birds": distinct(0), "flowers": distinct(1), "mnist": test}.items():
        np.savez(folder / f"{name}.npz", features=features, labels=LABELS)
    usable = Episodes(classes=3, shots=2, queries=2).usable
    return load_domains(Roles(), str(folder), Embedder(), folder / "cache", usable)


def test_test_images_that_were_trained_or_tuned_on_are_dropped_and_counted(tmp_path):
    test = distinct(0)
    test += np.random.default_rng(5).normal(size=test.shape).astype("f")
    test[:3], test[16:18] = distinct(0)[:3], nearly(distinct(0)[16:18])
    domains, notes = loaded(tmp_path, test)
    np.testing.assert_array_equal(
        domains["test"]["mnist"].features, np.delete(test, [0, 1, 2, 16, 17], 0)
    )
    assert len(domains["train"]["birds"].labels) == 48
    (note,) = notes
    assert (
        note.startswith("Dropped 5 of the 48 images of the test domain mnist") and "birds" in note
    )
    with pytest.raises(InputError, match="48 of the 48 .* validation domain flowers. Too few"):
        loaded(tmp_path, distinct(1))
