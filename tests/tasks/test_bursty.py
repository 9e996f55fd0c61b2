import jax
import numpy as np
import pytest

from icljax import Prompt
from icljax.core import numbered
from icljax.tasks import BurstyClasses

TASK = BurstyClasses(dim=32, classes=4, item_classes=12, burst=4)


def draw(**fields):
    """Each row's item class, where a new class is -1; the labels; and the prompts."""
    keys = numbered(jax.random.key(0), 400)
    plain, found = (jax.jit(jax.vmap(t.sample))(keys) for t in (TASK, TASK.replace(**fields)))
    known = np.unique(np.round(plain.function.means[..., 0], 5))
    matches = np.round(found.function.means[..., :1], 5) == known
    classes = np.where(matches.any(axis=-1), matches.argmax(axis=-1), -1)
    return np.asarray(classes), np.asarray(found.prompt.y).argmax(axis=-1), found.prompt


def repeats(classes):
    return (classes[:, :-1] == classes[:, -1:]).sum(axis=1)


def test_a_bursty_prompt_repeats_the_querys_class_and_labels_are_fixed():
    classes, labels, prompts = draw()
    assert set(repeats(classes)) == {4, 8}
    assert len(set(zip(classes.ravel(), labels.ravel(), strict=True))) == 12
    assert np.mean(np.sum(prompts.x**2, axis=-1)) == pytest.approx(1, abs=0.15)
    assert (prompts.scored == np.eye(9)[-1]).all()
    assert repeats(draw(burst=0)[0]).mean() == pytest.approx(8 / 12, abs=0.12)


def test_each_test_closes_one_way_to_the_answer():
    assert not repeats(draw(test="in_weights")[0]).any()
    assert (draw(test="new_classes")[0] == -1).mean() > 0.99
    classes, labels, _ = draw(test="changed_labels")
    assert len(set(zip(classes.ravel(), labels.ravel(), strict=True))) == 12 * 4
    assert (labels == labels[:, -1:])[classes == classes[:, -1:]].all()


def test_zipf_weights():
    counts = np.sort(np.bincount(draw(burst=0, zipf=1.0)[0].ravel()))[::-1]
    weights = 1 / np.arange(1, 13)
    np.testing.assert_allclose(counts / counts.sum(), weights / weights.sum(), atol=0.02)


def test_the_induction_pattern_scores_a_perfect_head_1_and_an_even_one_0():
    labels = np.eye(3)[[0, 2, 1, 2, 0, 1, 0, 1, 2]]
    pattern = np.asarray(TASK.induction_pattern(Prompt(np.zeros((9, 2)), labels, 9)))
    assert np.argwhere(pattern == 1).tolist() == [[16, 3], [16, 7]]
    assert pattern.sum() == pytest.approx(0, abs=1e-6)


def test_a_shorter_prompt_still_holds_the_label_of_its_query():
    task, keys = BurstyClasses(), jax.random.split(jax.random.key(0), 200)
    draw = jax.jit(
        jax.vmap(lambda key, n: task.sample(key, n=n).prompt.y.argmax(axis=1), (0, None))
    )
    whole, short = np.asarray(draw(keys, 9)), np.asarray(draw(keys, 3))
    np.testing.assert_array_equal(short[:, 2], whole[:, 8])
    assert (short[:, :2] == short[:, 2:3]).any(axis=1).all()
