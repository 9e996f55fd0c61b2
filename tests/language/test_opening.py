"""Opening the three families, against NumPy and against transformers."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import icljax
from icljax import InputError

from .checkpoints import CONFIGS, log_probabilities, tensors_of, write

IDS = np.random.default_rng(0).integers(0, 264, 11)


@pytest.mark.parametrize(
    ("family", "dtype", "shards"),
    [("gpt2", np.float32, 1), ("llama", jnp.bfloat16, 3), ("gpt_neox", np.float16, 1)],
)
def test_each_family_matches_its_equations(family, dtype, shards, tmp_path):
    model = icljax.load(write(tmp_path, family, dtype=dtype, shards=shards))
    found = log_softmax(model.activations(IDS)["output"], -1)
    np.testing.assert_allclose(found, log_probabilities(family, IDS), atol=1e-4)
    ids = [*IDS]
    for _ in range(3):
        ids.append(log_probabilities(family, ids)[-1].argmax())
    assert [*model.generate(IDS, 3)] == ids[-3:]


def assert_matches_transformers(source, ids):
    """To 1e-3 of each value's scale, or as near as their float32 is to their own float64."""
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    name, options = source.removeprefix("hf:"), {"attn_implementation": "eager"}
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, **options)

    def wanted(dtype):
        with torch.no_grad():
            ids_ = torch.tensor(ids)[None]
            out = theirs.to(dtype)(ids_, output_attentions=True, output_hidden_states=True)
        # Their last hidden state is after the final norm, so the log-probabilities stand for it.
        values = out.logits.log_softmax(-1), *out.hidden_states[:-1], *out.attentions
        return [value[0].numpy() for value in values]

    found, layers = icljax.load(source).activations(ids), range(theirs.config.num_hidden_layers)
    names = [f"block{i}.residual" for i in layers[:-1]] + [f"block{i}.attention" for i in layers]
    ours = [log_softmax(found["output"], -1), *map(found.get, ["embedding", *names])]
    for got, single, double in zip(ours, wanted(torch.float32), wanted(torch.float64), strict=True):
        assert abs(got - single).max() < max(
            1e-3 * abs(single).max(), 2 * abs(single - double).max()
        )


@pytest.mark.slow
@pytest.mark.parametrize("family", CONFIGS)
def test_each_family_matches_transformers(family, tmp_path):
    assert_matches_transformers(str(write(tmp_path, family)), IDS)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("openai-community/gpt2", marks=pytest.mark.long),
        pytest.param("EleutherAI/pythia-70m", marks=pytest.mark.slow),
        pytest.param("HuggingFaceTB/SmolLM2-135M", marks=pytest.mark.long),
    ],
)
def test_a_real_model_matches_transformers(name):
    pytest.importorskip("transformers")
    try:
        model = icljax.load(f"hf:{name}")
    except InputError as error:
        assert "cannot fetch" in str(error)
        pytest.skip("the hub cannot be reached")
    text = "cat -> Cat\ndog -> Dog\nsun -> Sun\nred -> Red\ncup -> Cup\nbird ->"
    assert model.learner.source.startswith(f"hf:{name}@")
    assert_matches_transformers(f"hf:{name}", model.learner.text_tokenizer.encode(text).ids)


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("gpt2", {"model_type": "bert"}, "its family is 'bert'"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "sets scale_attn_by_inverse"),
        ("gpt2", {"activation_function": "relu"}, "sets activation_function to 'relu'"),
        ("gpt2", {"auto_map": {"AutoModel": "mine.Model"}}, "sets auto_map"),
        ("gpt2", {"n_layer": 1}, "no place for h.1"),
        ("gpt2", {"n_layer": 3}, "its weights lack 'h.2"),
        ("gpt2", {"n_inner": 32}, "other shapes"),
        ("gpt2", {"n_embd": 2**16, "n_inner": 2**18}, "needs at least .* GB"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type to 'linear'"),
        ("llama", {"rope_parameters": {"rope_type": "llama3"}}, "rope_type to 'llama3'"),
        ("llama", {"head_dim": 8}, "sets head_dim"),
        ("llama", {"tie_word_embeddings": True}, "no place for lm_head"),
        ("gpt_neox", {"quantization_config": {"bits": 4}}, "sets quantization_config"),
    ],
)
def test_nothing_gives_a_quietly_different_model(family, config, message, tmp_path):
    with pytest.raises(InputError, match=f"^{tmp_path}: .*{message}") as error:
        icljax.load(write(tmp_path, family, **config))
    assert "\n" not in str(error.value)


def test_pickles_long_prompts_and_no_network_each_get_one_line(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="257 tokens do not fit the model's 256 positions"):
        icljax.load(write(tmp_path, "llama")).predict("x" * 257)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickles are never loaded"):
        icljax.load(tmp_path)
    monkeypatch.setattr(pytest.importorskip("huggingface_hub.constants"), "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="^cannot fetch hf:lab/absent .*your network"):
        icljax.load("hf:lab/absent")


@pytest.mark.slow
def test_a_stored_run_holds_just_the_adapter_and_names_its_base(tmp_path):
    base, task = icljax.load(write(tmp_path / "lm", "llama")), icljax.tasks.MarkovChain(points=8)
    settings = {"steps": 30, "batch_size": 8, "optimizer": "adam", "learning_rate": 0.01}
    model = icljax.train(task, start=base, adapter="lora", workdir=tmp_path, **settings)
    assert [*model.params] == ["adapter"] and not model.spec.initial
    results = icljax.evaluate(
        {"base": base, "tuned": icljax.load(model.folder)}, task, prompts=1024
    )
    assert results.difference("base", "tuned").low > 0
    with pytest.raises(InputError, match="other shapes"):
        icljax.train(task, icljax.learners.InContext(task=task), start=base)
    with pytest.raises(InputError, match="its config sets the model's loops"):
        icljax.language.LanguageModel(task=task, source=str(tmp_path / "lm"), loops=2)
    tuned = base.adapt([" A B A"], steps=1)
    whole = icljax.train(
        task, start=tuned, workdir=tmp_path, **settings | {"steps": 1, "learning_rate": 1e-9}
    )
    assert whole.predict([0, 1]) == pytest.approx(
        softmax(np.log(tuned.predict(" A B")[256:258])), abs=1e-4
    )
    changed = tensors_of("llama") | {"model.norm.weight": np.ones(16)}
    write(tmp_path / "lm", "llama", changed)
    with pytest.raises(InputError, match="holds other weights"):
        icljax.load(model.folder)


@pytest.mark.slow
def test_the_config_runs_on_any_model(tmp_path):
    flags = {"sources": (str(write(tmp_path / "tiny", "gpt2")),), "seeds": 2}
    report = icljax.run("language_models:smoke", flags, workdir=tmp_path)
    verdicts = {claim["id"]: claim["verdict"] for claim in report.claims if claim["main"]}
    assert len(verdicts) == 4 and verdicts["induction_heads_exist"] != "supported"
    assert report.to_frame("unreadable").share.tolist() == [1.0]  # Random weights write no number.


@pytest.mark.long
def test_m2icl_adapts_a_language_model(tmp_path):
    flags = {"model.source": str(write(tmp_path / "tiny", "gpt_neox")), "rate_search": None}
    flags |= {"train.steps": 4, "test_domains": 2, "validation_domains": 1}
    report = icljax.run("language_models:m2icl", flags, workdir=tmp_path)
    assert [c["count"] for c in report.claims if c["main"]] == [3]
