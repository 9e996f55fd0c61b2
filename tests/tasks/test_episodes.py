import jax
import numpy as np
import pytest

from icljax import InputError
from icljax.images import Features
from icljax.images.features import grouped
from icljax.tasks import Episodes

TASK = Episodes(classes=3, shots=2, queries=1)


def domain(number, sizes):
    """An image's features are its domain, class and number."""
    rows = np.array([(number, c, i) for c, size in enumerate(sizes) for i in range(size)])
    return Features(rows.astype("f"), rows[:, 1], [f"class {c}" for c in range(len(sizes))])


@pytest.fixture(scope="module")
def task():
    return TASK.over({"a": domain(0, [6, 9, 7, 6, 8, 6, 11]), "b": domain(1, [6, 6, 6])})


@pytest.fixture(scope="module")
def draw(task):
    keys = jax.random.split(jax.random.key(0), 600)
    program = jax.jit(jax.vmap(lambda key, part: task.sample(key, part).prompt[:2], (0, None)))
    return lambda part: [np.asarray(array, int) for array in program(keys, part)]


def first(task, **fields):
    return task.sample_domain(jax.random.key(1))._replace(domain=0, **fields)


def test_episodes_are_balanced_distinct_and_shuffled(task, draw):
    x, y = draw(first(task))
    assert (y[:, :6].sum(axis=1) == 2).all()
    assert (y[:, 6:].sum(axis=1) == 1).all()
    for images, labels in zip(x, y.argmax(axis=-1), strict=True):
        assert len(np.unique(images, axis=0)) == 9
        assert len(set(zip(images[:, 1], labels, strict=True))) == len(set(images[:, 1])) == 3
    assert len(np.unique(x.reshape(-1, 3), axis=0)) == 53
    np.testing.assert_allclose(y[x[..., 1] == 0].mean(axis=0), 1 / 3, atol=0.1)
    np.testing.assert_allclose(y.mean(axis=0), 1 / 3, atol=0.08)


@pytest.mark.parametrize(("by_class", "columns", "total"), [(False, 3, 53), (True, 2, 7)])
def test_adapting_and_scoring_use_disjoint_halves(task, draw, by_class, columns, total):
    seen, unseen = (
        {tuple(row) for row in draw(half)[0].reshape(-1, 3)[:, :columns]}
        for half in task.split_domain(first(task, by_class=by_class))
    )
    assert not seen & unseen
    assert len(seen | unseen) == total


def test_names_order_and_copies_do_not_change_the_task(caplog):
    plain = domain(0, [6, 7, 8])
    rows = np.random.default_rng(0).permutation(np.r_[:21, :3])
    other = Features(plain.features[rows], 2 - plain.labels[rows], ["x", "y", "z"])
    assert (
        TASK.over({"a": plain})
        == TASK.over({"b": other})
        == TASK.over({"c": domain(0, [6, 7, 8, 5])})
    )
    assert caplog.messages == ["c: leaving out class 'class 3' for too few distinct images (5)"]
    assert TASK.over({"a": domain(0, [6, 7, 9])}) != TASK.over({"a": plain})


def test_refusals():
    with pytest.raises(InputError, match="a has 2 classes of at least 6 distinct images"):
        TASK.over({"a": domain(0, [6, 6, 5])})
    with pytest.raises(InputError, match="no images to draw from"):
        TASK.sample(jax.random.key(0))


def in_threes(sizes):
    """A domain in which images 0 to 2 of a class are near-duplicates, then 3 to 5, and so on."""
    plain = domain(0, sizes)
    return grouped(plain, plain.features[:, 2] // 3)


def test_a_group_of_near_duplicates_stays_on_one_side(caplog):
    task = TASK.over({"a": in_threes([12, 14, 21, 15, 9]), "b": domain(1, [8, 8, 8])})
    assert "a: leaving out 1 of its classes" in caplog.text
    keys = jax.random.split(jax.random.key(0), 300)
    draw = jax.jit(jax.vmap(lambda key, part: task.sample(key, part).prompt.x, (0, None)))
    whole, seen = task.sample_domain(keys[0])._replace(domain=0), []
    for part in (whole, *task.split_domain(whole)):
        images = np.asarray(draw(keys, part), int)
        groups = 100 * images[..., 1] + images[..., 2] // 3
        assert all(not {*own[:6]} & {*own[6:]} for own in groups)
        assert all(len(np.unique(own, axis=0)) == 9 for own in images)
        seen.append({*groups.ravel()})
    assert not seen[1] & seen[2]
    assert seen[1] | seen[2] == seen[0] and len(seen[0]) == 4 + 5 + 7 + 5


def test_too_few_groups_are_refused():
    with pytest.raises(InputError, match="a has enough groups in 0 of its classes"):
        TASK.over({"a": in_threes([9, 9, 9])})
