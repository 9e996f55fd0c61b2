import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import icljax
from icljax import InputError
from icljax.learners import Mean, Zero
from icljax.runs import trained
from icljax.tasks import Linear, ScaleInputs

TINY = {"width": 8, "heads": 2, "layers": 1}
SETTINGS = {"steps": 30, "batch_size": 8, "optimizer": "adam"}


@pytest.fixture(scope="module")
def model(spec, tmp_path_factory):
    return icljax.train(spec.task, TINY, workdir=tmp_path_factory.mktemp("api"), **SETTINGS)


def test_results_are_a_frame_a_figure_and_a_page(model):
    task = model.spec.task
    learners = {"<b>mine": model, "zero": Zero(task=task)}
    results = icljax.evaluate(learners, prompts=2048, references=False)
    frame = results.to_frame().set_index(["learner", "n"])
    assert len(frame) == 2 * task.points
    assert frame.loc["zero"]["mean"].mean() == pytest.approx(1, abs=0.1)
    gap = frame["mean"]["<b>mine", 4] - frame["mean"]["zero", 4]
    assert results.difference("<b>mine", "zero", n=4).mean == pytest.approx(gap, abs=1e-5)
    ax = Figure().subplots()
    assert results.plot(ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), frame.loc["<b>mine"]["mean"], rtol=1e-5)
    page = results._repr_html_()
    assert "&lt;b&gt;mine" in page
    assert "data:image/png" in page


def test_other_lengths_do_not_compile_again(model):
    x = np.ones((4, 2))
    model.predict(x, x[:, 0], x)
    programs = len(trained._program(trained._predict, model.learner)._compiled)
    for n in range(5):
        assert model.predict(x[:n], x[:n, 0], np.ones((20 * n, 2))).shape == (20 * n,)
    assert len(trained._program(trained._predict, model.learner)._compiled) == programs


def test_adapting_to_a_few_tasks_of_unequal_length(model):
    random = np.random.default_rng(0)
    x = [random.normal(size=(n, 2)) for n in (3, 5, 4, 5)]
    adapted = model.adapt(x, [np.full(len(own), 3.0) for own in x], steps=200, learning_rate=0.02)
    asked = x[0], np.full(3, 3.0), random.normal(size=(16, 2))
    assert (
        np.abs(adapted.predict(*asked) - 3).mean() < 0.3 < np.abs(model.predict(*asked) - 3).mean()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: icljax.train(Linear), "task: is a class"),
        (lambda m: icljax.train("liner"), "task.kind: .* Did you mean 'linear'"),
        (lambda m: icljax.train("linear", stpes=3), "Did you mean 'steps'"),
        (lambda m: icljax.train("linear", {"widht": 3}), "model.widht"),
        (lambda m: icljax.evaluate(m, Linear(dim=3)), "is for dim 2"),
        (lambda m: icljax.evaluate(m, Linear(dim=2)), "has 5 positions"),
        (lambda m: icljax.evaluate(m.learner), "cannot score"),
        (
            lambda m: icljax.evaluate(Mean(task=Linear()), prompts=1),
            "prompts must be a whole number from 2",
        ),
        (lambda m: m.adapt([np.ones((3, 2))], []), "x has 1 tasks and y has 0"),
        (lambda m: m.adapt([np.ones((3, 2))], [np.ones(2)]), r"y\[0\] must have shape"),
        (lambda m: icljax.run("m2ilc"), "Did you mean 'm2icl'"),
        (lambda m: icljax.train("linear", width=8), "width: is the model's"),
        (lambda m: icljax.evaluate(m, ScaleInputs()), "task is a shift"),
        (lambda m: icljax.check(Linear), "cannot check"),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)


def test_a_mixer_that_looks_ahead_is_neither_trained_nor_scored(spec, tmp_path):
    class Delay(icljax.models.Mixer):
        by: int

        def __call__(self, layer, x):
            return jnp.pad(x, ((1, 1), (0, 0)))[1 - self.by :][: len(x)]

    models = [spec.model.replace(mixers=(Delay(by=by),)) for by in (1, -1)]
    params = jax.jit(models[0].init)(jax.random.key(0))
    icljax.evaluate((models[0], params), prompts=8, references=False)
    with pytest.raises(InputError, match="depend on their own labels"):
        icljax.evaluate((models[1], params), prompts=8, references=False)
    with pytest.raises(InputError, match="depend on their own labels"):
        icljax.train(spec.task, models[1], workdir=tmp_path, **SETTINGS)
    assert not list(tmp_path.rglob("checkpoints"))


SCALE = {"value": 1.0}


@pytest.mark.slow
def test_an_edit_to_a_helper_trains_afresh_and_loading_names_the_class(
    tmp_path, monkeypatch, own_registry, caplog
):
    @icljax.register("constant")
    class Constant(icljax.Task):
        def sample_function(self, key, domain, active):
            return jax.random.normal(key)

        def truth(self, function, x):
            return jnp.full((len(x), 1), SCALE["value"] * function)

    def run():
        return icljax.train(Constant(dim=1, points=3), TINY, workdir=tmp_path, **SETTINGS)

    first = run()
    assert run().folder == first.folder
    monkeypatch.setitem(SCALE, "value", 5.0)
    second = run()
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(first.params, second.params, atol=1e-4)

    icljax.load(second.folder)
    assert not caplog.messages
    with pytest.raises(InputError, match="other code or data.*edited=True"):
        icljax.load(first.folder)
    assert icljax.load(first.folder, edited=True).checksum == first.checksum

    del own_registry["task"]["constant"]
    with pytest.raises(InputError, match="first call test_an_edit_to_a_helper.* of .*test_api.py"):
        icljax.load(second.folder)
