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


@pytest.mark.slow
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


def as_module(torch, state):
    """A PyTorch module whose state dict is `state`."""
    root = torch.nn.Module()
    for key, weights in state.items():
        owner, (*parents, name) = root, key.split(".")
        for parent in parents:
            if not hasattr(owner, parent):
                owner.add_module(parent, torch.nn.Module())
            owner = getattr(owner, parent)
        owner.register_parameter(name, torch.nn.Parameter(weights))
    return root


@pytest.mark.slow
def test_weights_saved_through_wrappers(run, torch):
    want, state = icljax.load(run).params, torch.load(run / "state.pt")["model_state_dict"]
    parallel = torch.nn.DataParallel

    def compiled(module):
        return torch.compile(module, backend="eager")

    whole, in_parts = as_module(torch, state), as_module(torch, state)
    blocks = in_parts._backbone.h
    blocks.add_module("1", compiled(blocks.get_submodule("1")))
    in_parts._backbone = parallel(in_parts._backbone)
    nested = compiled(parallel(whole)), parallel(compiled(whole))
    for model in (compiled(whole), parallel(whole), *nested, in_parts):
        assert set(model.state_dict()) != set(state)
        torch.save({"model_state_dict": model.state_dict(keep_vars=True)}, run / "state.pt")
        chex.assert_trees_all_equal(icljax.load(run).params, want)


def test_wrapped_keys(run, torch):
    want, state = icljax.load(run).params, torch.load(run / "state.pt")["model_state_dict"]
    wrapped = {
        f"module._orig_mod.{k.replace('.attn.', '.attn._orig_mod.')}": state[k] for k in state
    }
    torch.save(wrapped, run / "state.pt")
    chex.assert_trees_all_equal(icljax.load(run).params, want)
    torch.save(state | {"module._read_in.bias": 0 * state["_read_in.bias"]}, run / "state.pt")
    with pytest.raises(InputError, match="holds some weights twice"):
        icljax.load(run)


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
