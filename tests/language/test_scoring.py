"""Language models on tasks, against one text at a time in NumPy."""

import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import icljax
from icljax import InputError
from icljax.analysis import ablated, head_scores, probe
from icljax.language import Template, prompted, read_examples, reading
from icljax.language.reading import Reader
from icljax.tasks import Linear, MarkovChain, Prototype, RepeatedTokens, TextExamples

from .checkpoints import log_probabilities, write

ALONE = {"references": False, "keep": True, "prompts": 3}
texts = st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=40), min_size=1, max_size=30)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return icljax.load(write(tmp_path_factory.mktemp("lm"), "llama"))


def chance(model, question, answer):
    start, ids = (model.learner.text_tokenizer.encode(t).ids for t in (question, question + answer))
    return log_probabilities("llama", ids)[range(len(ids) - 1), ids[1:]][len(start) - 1 :].sum()


@given(st.lists(texts, min_size=1, max_size=3))
def test_a_tree_gives_what_each_text_gives_alone(model, groups):
    every = [text for group in groups for text in group]
    wanted = [log_probabilities("llama", t)[range(len(t) - 1), t[1:]].sum() for t in every]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_USUAL_ROOM", 100)
        found = Reader(model.learner, model.params).log_probabilities(groups, [1] * len(every))
    np.testing.assert_allclose(found, wanted, rtol=1e-4)


def test_continuations_are_greedy_and_stop(model):
    starts = [[5, 6, 7], [5, 6], [5, 6, 7], [9]]
    found = Reader(model.learner, model.params).continuations([starts], 4, lambda i: i[-1] % 3 == 0)
    for start, written in zip(starts, found, strict=True):
        likeliest = log_probabilities("llama", start + written).argmax(-1)[len(start) - 1 : -1]
        assert written == [*likeliest] and all(token % 3 for token in written[:-1])
        assert len(written) == 4 or written[-1] % 3 == 0


@pytest.mark.parametrize(("labels", "ending"), [(("A", "dog"), ""), (("cat", "cats"), "\n")])
def test_classes_are_scored_by_the_probabilities_of_their_tokens(model, labels, ending):
    task, template = Prototype(classes=2, points=3), Template(labels=labels, instruction="Sort.\n")
    results = icljax.evaluate({"lm": prompted(model, template)}, task, **ALONE)
    x, y = results.prompts.x[1], results.prompts.y[1].argmax(-1)
    lines = [f"Input: {a:z.2f}, {b:z.2f}\nOutput:" for a, b in x]
    text = f"Sort.\n{lines[0]} {labels[y[0]]}\n{lines[1]} {labels[y[1]]}\n{lines[2]}"
    wanted = softmax([chance(model, text, f" {label}{ending}") for label in labels])
    np.testing.assert_allclose(results.predictions["lm"][1, 2], wanted, rtol=1e-3)


@pytest.mark.parametrize("labels", [("A", "B"), ("dog", "cat")])
def test_symbols_are_scored_in_one_pass_or_as_text(model, labels):
    results = icljax.evaluate(
        {"lm": prompted(model, {"labels": labels})}, MarkovChain(points=5), **ALONE
    )
    for n in (0, 4):
        text = "".join(f" {labels[i]}" for i in results.prompts.x[2, : n + 1, 0])
        wanted = softmax([chance(model, text, f" {label}") for label in labels])
        np.testing.assert_allclose(results.predictions["lm"][2, n], wanted, rtol=1e-3)


def test_numbers_are_read_and_unreadable_answers_are_counted(model, monkeypatch):
    written = [" -1.5.\nInput", " 1,5.\n", "2e1.\n", " 123456789"] * 2  # The last is cut short.
    encoded = [model.learner.text_tokenizer.encode(text).ids for text in written]
    monkeypatch.setattr(Reader, "continuations", lambda *_: iter(encoded))
    model = prompted(model, {"example": "f({x}) = {y}.\n"})
    results = icljax.evaluate({"lm": model}, Linear(dim=1, points=4), **ALONE | {"prompts": 2})
    y = results.prompts.y[0, :, 0]
    assert results.predictions["lm"][0] == pytest.approx([-1.5, y[0], 20, y[:3].mean()])
    assert results.unreadable == {"lm": 0.5} and "50.0%" in repr(results)


def test_a_prompt_past_the_window_is_refused(model):
    with pytest.raises(InputError, match="tokens, and the model's window is 256"):
        icljax.evaluate(model, Linear(dim=5, points=11), references=False, prompts=2)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["prefix", "lora", "ablated"])
def test_a_changed_model_reads_a_tree_as_it_reads_a_sequence(model, change):
    if change == "ablated":
        changed = ablated(model, [(0, 1), (1, 2)])
    else:
        tuned = model.adapt(["a cat", "the cats"], adapter=change, learning_rate=0.03)
        assert [*tuned.params] == ["adapter"]
        assert tuned.predict("the cat")[82] > 1.5 * model.predict("the cat")[82]  # That is "s".
        changed = tuned.learner.unwrapped(tuned.params)
    ids = np.array([3, 9, 4, 7, 1])
    prompt = icljax.Prompt(ids[:, None], ids[:, None], 5)
    logs = jax.nn.log_softmax(jax.jit(changed[0].prequential)(changed[1], prompt))
    found = Reader(*changed).log_probabilities([[[3, 8, 8], [*ids]]], [1, 4])[1]
    assert found == pytest.approx(float(logs[3, 1]), abs=1e-4)
    assert found != pytest.approx(log_probabilities("llama", ids)[3, 1], abs=1e-3)


@pytest.mark.slow
def test_heads_and_probes_take_a_task_with_its_own_symbols(model):
    task = RepeatedTokens(vocabulary=4, points=8)
    even = head_scores(ablated(model, [(1, 0)]), task.induction_pattern, task, prompts=2)
    assert even[1, 0] == pytest.approx(np.mean(1 / np.arange(5, 9)))
    found = probe(model, "label", MarkovChain(points=8), prompts=64)
    assert len(found.model) == 3 and found.model != found.control


WORDS = [f"word {i}" for i in range(12)]


@pytest.mark.slow
def test_the_controls_change_just_the_labels_or_the_order():
    task = TextExamples(inputs=WORDS, outputs=["no", "yes"] * 6, points=7)
    icljax.check(task)
    plain, shuffled, reordered = (
        icljax.evaluate(lambda x, y, q: [0], each, **ALONE | {"prompts": 48})
        for each in (task, task.replace(shuffled_labels=True), task.replace(order=1))
    )
    x, queries = plain.prompts.x[:, :-1, 0], plain.kept.queries[..., 0]
    assert not (x == queries[:, :1]).any() and (queries == queries[:, :1]).all()
    assert (plain.prompts.y.argmax(-1)[:, :-1] == x % 2).all()
    assert (plain.rows()[0]["interval_over"], plain.rows()[0]["count"]) == ("examples", 12)
    assert (shuffled.kept.truth == plain.kept.truth).all() and (
        shuffled.prompts.x == plain.prompts.x
    ).all()
    assert np.mean(shuffled.prompts.y == plain.prompts.y) == pytest.approx(0.5, abs=0.1)
    other = reordered.prompts.x[:, :-1, 0]
    assert (np.sort(other) == np.sort(x)).all() and (other != x).mean() > 0.7


def test_free_text_must_match_exactly(model, monkeypatch):
    task = TextExamples(inputs=["a", "b", "c"], outputs=["A", "B", "C c"], points=2)
    tokenizer = model.learner.text_tokenizer

    def capitals(self, groups, limit, ended):
        for ids in (ids for group in groups for ids in group):
            yield tokenizer.encode(f" {tokenizer.decode(ids)[-9].upper()}\nInput").ids

    monkeypatch.setattr(Reader, "continuations", capitals)
    results = icljax.evaluate({"lm": model}, task, **ALONE)
    assert (results.scores["lm"] == (results.kept.queries[..., 0] != 2)).all()
    with pytest.raises(InputError, match="numbers or classes"):
        icljax.analysis.order_sensitivity(model, task)
    with pytest.raises(InputError, match="the output cannot be patched"):
        icljax.evaluate(model.patched({"output": 0.0}), task, **ALONE)


def test_both_kinds_of_file_give_one_task(tmp_path):
    pairs = [('say "hi", {x}', "NA"), ("naïve", "1"), ("b", "NA"), ("b", "NA")]
    lines = [json.dumps({"Input": a, "output": 1 if b == "1" else b}) for a, b in pairs]
    (tmp_path / "a.jsonl").write_text("\n\n".join(lines))
    (tmp_path / "a.csv").write_text(
        'input;Output\n"say ""hi"", {x}";NA\nnaïve;1\n\nb;NA\n', "utf-8-sig"
    )
    inputs, outputs = zip(*pairs[:3], strict=True)
    for name in ("a.jsonl", "a.csv"):
        assert read_examples(tmp_path / name, points=2) == TextExamples(
            inputs=inputs, outputs=outputs, points=2
        )
    for line, message in (
        ('{"Input": "c"}', "row 8 lacks"),
        ("[1]", "line 8 is not one JSON object"),
        ('{"Input": "b", "output": "2"}', "inputs: 'b' stands twice"),
    ):
        (tmp_path / "b.jsonl").write_text("\n\n".join(lines) + "\n" + line)
        with pytest.raises(InputError, match=f"b.jsonl: {message}"):
            read_examples(tmp_path / "b.jsonl", points=2)


@pytest.mark.slow
def test_it_keeps_the_rules_of_a_learner(model):
    icljax.check(model.learner.replace(task=MarkovChain(points=5)))
