import chex
import jax
import numpy as np
import pytest
import scipy.spatial
import scipy.stats

import icljax
from icljax import InputError
from icljax.core import build, to_plain
from icljax.tasks import (
    Amortized,
    InputDeviation,
    LabelNoise,
    Linear,
    LongerContext,
    Mixture,
    PairWise,
    Prototype,
    Radial,
    ScaleFunction,
    SparseLinear,
)


def draw(task, count=2000, **options):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.jit(jax.vmap(lambda key: task.sample(key, **options)))(keys))


def test_pair_wise_and_prototype_labels_follow_their_rules():
    (x, y, _), _, planes = draw(PairWise(dim=3, classes=4, points=20), 20)
    np.testing.assert_allclose(np.linalg.norm(planes.normals, axis=-1), 1, rtol=1e-5)
    assert (y.argmax(-1) == np.einsum("bnd,bcd->bnc", x, planes.normals).argmax(-1)).all()
    (x, y, _), _, planes = draw(Prototype(dim=3, classes=4, points=20), 20)
    for inputs, labels, prototypes in zip(x, y, planes.normals, strict=True):
        assert (scipy.spatial.KDTree(prototypes).query(inputs)[1] == labels.argmax(-1)).all()


@pytest.mark.parametrize("cls", [Amortized, Radial])
@pytest.mark.parametrize(("dim", "active", "classes"), [(1, 1, 2), (9, 4, 5)])
def test_each_function_has_equally_likely_classes(cls, dim, active, classes):
    y = draw(cls(dim=dim, classes=classes, points=4000), 4, dims=active).prompt.y
    np.testing.assert_allclose(y.mean(axis=1), 1 / classes, atol=0.03)


def test_radial_has_the_authors_constants():
    rings = draw(Radial(points=2)).function
    assert scipy.stats.kstest(rings.radii[:, 0], "uniform", (2, 2)).pvalue > 0.01
    np.testing.assert_allclose(rings.scale, 0.849 * rings.radii[:, 0], rtol=1e-3)


def test_the_input_shift_spreads_the_inputs_and_keeps_the_function():
    task = Mixture(tasks=(Amortized(points=4),))
    plain, shifted = draw(task, 8), draw(InputDeviation(factor=5).apply(task), 8)
    chex.assert_trees_all_equal(plain.function, shifted.function)
    centres = plain.function[1][0].centre[:, None]
    np.testing.assert_allclose(
        shifted.prompt.x - centres, 5 * (plain.prompt.x - centres), atol=1e-5
    )


def test_a_mixture_keeps_its_weights_and_each_tasks_noise():
    task = Mixture(tasks=(Linear(), SparseLinear(noise=2.0)), weights=(3, 1), dim=4)
    prompt, truth, (index, _) = draw(task)
    assert index.mean() == pytest.approx(0.25, abs=0.03)
    assert not (prompt.y - truth)[index == 0].any()
    assert (prompt.y - truth)[index == 1].std() == pytest.approx(2, rel=0.05)
    assert build(icljax.Task, to_plain(task, defaults=False)) == task


def test_a_mixture_can_be_resized_by_a_shift():
    longer = LongerContext().apply(Mixture(points=5, classes=3))
    assert [(part.points, part.classes) for part in longer.inner.tasks] == [(9, 3)] * 3


def test_tied_classes_share_the_credit():
    scores, truth = np.array([[1.0, 1, 0], [0, 2, 1], [np.nan] * 3]), np.eye(3)[[0, 2, 0]]
    assert Prototype(classes=3).metric(scores, truth).tolist() == [0.5, 0, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LabelNoise().apply(Prototype()), "no Gaussian noise"),
        (lambda: ScaleFunction().apply(Prototype()), "would break class labels"),
        (lambda: InputDeviation().apply(Linear()), "Use 'scale_inputs'"),
        (lambda: Mixture(tasks=(Linear(), Prototype())), "do not mix"),
        (lambda: Mixture(tasks=(Prototype(dim=3), Radial())), r"differ in dim: \[2, 3\]"),
        (lambda: Mixture(weights=(1, 2)), "one for each of the 3"),
        (lambda: Mixture(tasks=(Linear(),), classes=3), "classes: 'linear' has none"),
        (
            lambda: Prototype().target.encode(np.array([0, 2.0])),
            "y holds 2, but the classes are 0 to 1",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()
