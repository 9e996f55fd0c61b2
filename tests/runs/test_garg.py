import os
import shutil

import chex
import jax
import numpy as np
import pytest

import icljax
from icljax import InputError, Prompt
from icljax.tasks import LabelNoise, Linear


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture
def run(reference, tmp_path, torch):
    return shutil.copytree(reference / "garg_run", tmp_path / "run", copy_function=shutil.copyfile)


def test_predictions_match_their_code(run):
    model, expected = icljax.load(run), np.load(run / "expected.npz")
    assert model.spec.task == Linear(dim=5, points=11)

    def predict(x, y):
        return model.learner.prequential(model.params, Prompt(x, y[:, None], 11))[:, 0]

    got = jax.jit(jax.vmap(predict))(expected["x"], expected["y"])
    chex.assert_trees_all_close(got, expected["prediction"], atol=1e-4, rtol=0)


def test_it_is_scored_under_a_shift_and_adapts(run):
    model = icljax.load(run)
    noisy = LabelNoise(deviation=3).apply(model.spec.task)
    clean, shifted = (
        icljax.evaluate(model, task, prompts=64, references=False).scores["icl"][:, -1].mean()
        for task in (None, noisy)
    )
    assert clean < shifted
    x = np.random.default_rng(0).normal(size=(4, 6, 5))
    adapted = model.adapt(x, np.full((4, 6), 2.0), steps=50, learning_rate=0.003)
    assert adapted.predict(x[0], np.full(6, 2.0), x[1]) == pytest.approx(2, abs=0.5)


def test_a_bare_state_dict_with_old_keys(run, torch):
    want, state = icljax.load(run).params, torch.load(run / "state.pt")["model_state_dict"]
    (run / "state.pt").unlink()
    state["_backbone.h.0.attn.bias"] = torch.ones(1, 1, 22, 22, dtype=torch.uint8)
    state["_backbone.h.0.attn.masked_bias"] = torch.tensor(-1e4)
    torch.save(state, run / "model_1000.pt")
    torch.save({name: 0 * weights for name, weights in state.items()}, run / "model_200.pt")
    assert (icljax.load(run).step, icljax.load(run / "model_200.pt").step) == (1000, 200)
    chex.assert_trees_all_equal(icljax.load(run).params, want)


def test_stored_code_is_refused_and_not_run(run, torch):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(run / "made"),)

    torch.save({"model_state_dict": Makes()}, run / "state.pt")
    with pytest.raises(InputError, match="as plain weights"):
        icljax.load(run)
    assert not (run / "made").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_layer: 2", "n_layer: 3", "does not fit .* it lacks"),
        ("n_layer: 2", "n_layer: 1", "does not fit .* it also has"),
        ("n_embd: 32", "n_embd: 64", "their sizes differ"),
        ("gpt2", "lstm", "only 'gpt2'"),
        ("model:", "- [", r"cannot read .*config\.yaml"),
    ],
)
def test_a_config_that_does_not_fit_is_named(run, old, new, message):
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        icljax.load(run)
