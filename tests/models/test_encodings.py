import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.learners import InContext
from icljax.models import Encoding
from icljax.tasks import Linear, Prototype

TASK, KEY = Linear(dim=2, points=4), jax.random.key(0)
SMALL = {"width": 8, "heads": 1, "layers": 1}
BRIEFLY = {"steps": 2, "batch_size": 2, "optimizer": "adam"}


class Products(Encoding):
    def tokens(self, prompt):
        earlier = jnp.pad((prompt.x * prompt.y)[:-1], ((1, 0), (0, 0)))
        return jnp.concatenate([prompt.x, earlier], axis=1)


@pytest.mark.slow
def test_a_users_encoding_trains_loads_and_is_named_in_the_report(tmp_path):
    flags = {"task.dim": 2, "train.steps": 2, "test_prompts": 4, "train.optimizer": "adam"}
    config = icljax.launching.read_config("train:smoke", flags)
    with config.ignore_type():
        config.model.encoding = Products()
    report = icljax.run(config, workdir=tmp_path)
    assert report.to_frame("models").encoding[0].endswith("Products")
    assert "Products" in (report.folder / "report.html").read_text()
    model = icljax.load(tmp_path)
    assert model.learner.encoding == Products()
    icljax.check(model.learner, model.params)


@pytest.mark.slow
def test_an_encoding_that_shows_the_label_fails_the_check():
    class Leaky(Encoding):
        def tokens(self, prompt):
            return jnp.concatenate([prompt.x, prompt.y], axis=1)

    with pytest.raises(icljax.ConformanceError):
        icljax.check(InContext(task=TASK, encoding=Leaky(), **SMALL))


def test_an_encoding_of_the_wrong_length_or_name_is_refused():
    class Short(Products):
        stride = 2

    with pytest.raises(InputError, match="stride of 2"):
        InContext(task=TASK, encoding=Short(), **SMALL).init(KEY)
    with pytest.raises(InputError, match="encoding: unknown .* Did you mean 'packed'"):
        InContext(task=TASK, encoding="packd")


@pytest.mark.slow
@pytest.mark.parametrize("mixer", ["attention", "mamba"])
def test_a_model_with_no_learned_positions_takes_any_length(mixer):
    model = InContext(task=TASK, mixers=mixer, learned_positions=False, **SMALL)
    params, prompt = jax.jit(model.init)(KEY), TASK.replace(points=13).sample(KEY).prompt
    long, short = (jax.jit(model.prequential)(params, p) for p in (prompt, prompt.cut(4)))
    chex.assert_trees_all_close(long[:4], short, atol=1e-5)
    last = jax.jit(model.predict)(params, prompt.cut(12), prompt.x[12:])
    assert np.allclose(last[0], long[12], atol=1e-5)
    assert model.replace(mixers="hyena").max_context == 3


@pytest.mark.slow
def test_naming_the_mixers_leaves_a_classifiers_encoding_alone(tmp_path):
    task = Prototype(points=4)
    plain = icljax.train(task, SMALL, workdir=tmp_path, **BRIEFLY)
    named = icljax.train(task, SMALL | {"mixers": ["attention"]}, workdir=tmp_path, **BRIEFLY)
    assert plain.learner.encoding == named.learner.encoding == "packed"
