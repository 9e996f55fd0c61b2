"""Token and Boolean tasks against their definitions, and references against published levels."""

import jax
import numpy as np
import pytest
import scipy.stats

import icljax
from icljax import learners, tasks
from icljax.core import numbered
from icljax.tasks.tokens.draws import distinct

KEY = jax.random.key(0)


def draw(task, count):
    return jax.device_get(jax.jit(jax.vmap(task.sample))(numbered(KEY, count)))


def means(task, prompts, metric=None):
    scores = icljax.evaluate(
        {"uniform": learners.Uniform(task=task)}, prompts=prompts, metric=metric
    ).scores
    return {name: float(own[:, -1].mean()) for name, own in scores.items()}


def test_distinct_draws_are_uniform_over_arrangements():
    drawn = np.asarray(jax.jit(jax.vmap(lambda key: distinct(key, 3, 5)))(numbered(KEY, 12_000)))
    kinds, counts = np.unique(drawn, axis=0, return_counts=True)
    assert len(kinds) == 5 * 4 * 3 and all(len(set(kind)) == 3 for kind in kinds)
    assert scipy.stats.chisquare(counts).pvalue > 0.001


def test_associative_recall_is_laid_out_as_zoology_has_it():
    prompts = draw(tasks.AssociativeRecall(), 500).prompt
    for ids, targets, scored in zip(
        prompts.x[..., 0], prompts.y[..., 0], prompts.scored > 0, strict=True
    ):
        table = dict(zip(ids[:8:2], ids[1:8:2], strict=True))
        assert min(table) >= 1 and max(table) < 4096 <= min(table.values())
        assert len(set(table.values())) == 4
        assert dict(zip(ids[scored], targets[scored], strict=True)) == table
        assert not ids[8:][~scored[8:]].any() and not scored[1::2].any()
    asked = prompts.scored.mean(axis=0)[8::2]
    assert asked[0] > 4 * asked[9] > 0


@pytest.mark.parametrize(
    "task", [tasks.Recall(points=31), tasks.NoisyRecall()], ids=["plain", "noisy"]
)
def test_recall_scores_exactly_the_keys_that_were_seen(task):
    prompts = draw(task, 100).prompt
    for ids, targets, scored in zip(
        prompts.x[..., 0], prompts.y[..., 0], prompts.scored, strict=True
    ):
        table = {}
        for i in range(0, len(ids), 2):
            assert scored[i] == (ids[i] in table)
            if ids[i] < 8:
                assert table.setdefault(ids[i], targets[i]) == targets[i]
        assert scored[i] and not scored[1::2].any()
    assert (prompts.x >= 16).mean() == pytest.approx(task.noise_share, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        tasks.AssociativeRecall(vocabulary=64, pairs=16, random_filler=True),
        tasks.FuzzyRecall(points=40, vocabulary=7),
        tasks.NoisyRecall(points=30),
        tasks.SelectiveCopying(points=40),
    ],
    ids=lambda task: type(task).__name__,
)
def test_the_solver_is_always_right_and_guessing_is_at_chance(task):
    assert means(task, 200) == pytest.approx({"solver": 1, "uniform": 1 / task.vocabulary})


def test_markov_references_have_the_published_levels():
    found = means(tasks.MarkovChain(), 2000)
    assert found["uniform"] == pytest.approx(0.21, abs=0.015)
    assert found["unigram"] == pytest.approx(0.09, abs=0.01)
    assert found["bigram"] == pytest.approx(0.01, abs=0.002)


def test_a_chain_of_order_two_follows_its_table_and_starts_stationary():
    task = tasks.MarkovChain(vocabulary=3, order=2, points=8000)
    prompt, _, table = jax.tree.map(lambda a: a[0], draw(task, 1))
    counts, ids = np.zeros((3, 3, 3)), prompt.x[:, 0]
    np.add.at(counts, (ids[:-2], ids[1:-1], ids[2:]), 1)
    visits = counts.sum(axis=2).reshape(9, 1)
    assert (abs(counts.reshape(9, 3) - visits * table) < 2 * visits**0.5).all()
    np.testing.assert_allclose(task.stationary(table), visits[:, 0] / visits.sum(), atol=0.02)
    rule, wanted = learners.NGram(task=task), counts[ids[-2], ids[-1]] + 1
    got = jax.jit(rule.predict)({}, prompt.first(7999), prompt.x[-1:])
    np.testing.assert_allclose(np.exp(got[0]), wanted / wanted.sum(), rtol=1e-5)


@pytest.mark.long
def test_regular_language_references_have_the_published_levels():
    legal, distance = (means(tasks.RegularLanguage(), 200, m) for m in ("legal", "total_variation"))
    names = ("backoff_bigram", "backoff_trigram")
    assert [legal[name] for name in names] == pytest.approx([0.835, 0.94], abs=0.025)
    # These depend on the smoothing. A reference must be no worse than the published ones.
    assert distance["backoff_trigram"] < min(0.265, distance["backoff_bigram"])
    assert distance["backoff_bigram"] < 0.34


def test_strings_are_walks_of_their_automaton():
    prompts, _, automata = draw(tasks.RegularLanguage(), 20)
    for ids, edges, symbols, targets in zip(prompts.x[..., 0], *automata, strict=True):
        strings = bytes(ids.tolist()).rstrip(b"\x12").split(b"\x12")[1:]
        assert 10 <= len(strings) <= 19 and all(1 <= len(own) <= 49 for own in strings)
        for string in strings:
            state = 0
            for symbol in string:
                assert len(set(symbols[state])) == 3 and len({state, *targets[state]}) == 4
                state = targets[state, list(symbols[state, : edges[state]]).index(symbol)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "rule", "truth"),
    [
        (
            tasks.Conjunction(dim=6, points=50),
            "elimination",
            lambda w, x: all(x[w != 0] == w[w != 0]),
        ),
        (tasks.Majority(dim=6, points=50), "version_space", lambda w, x: x[w != 0].sum() > 0),
        (tasks.SparseParity(points=20), "version_space", lambda w, x: x[w != 0].prod() > 0),
    ],
    ids=["conjunction", "majority", "parity"],
)
def test_boolean_functions_and_their_rules(task, rule, truth):
    (x, y, _), _, functions = draw(task, 20)
    want = [[truth(w, row) for row in rows] for w, rows in zip(functions, x, strict=True)]
    np.testing.assert_array_equal(y[..., 1], want)
    learner = icljax.registered(icljax.Learner)[rule](task=task)
    accuracy = icljax.evaluate(learner, prompts=200, references=False).scores[rule].mean(axis=0)
    assert accuracy[0] < 0.8 and accuracy[-1] > 0.98


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tasks.AssociativeRecall(pairs=17), "17 pairs need 68"),
        (lambda: tasks.AssociativeRecall(vocabulary=65_537), "at most 65,536"),
        (lambda: tasks.MarkovChain(vocabulary=200, order=2), "transitions"),
        (lambda: tasks.LabelNoise().apply(tasks.Recall()), "does not apply to tokens"),
        (
            lambda: tasks.Mixture(tasks=("recall", tasks.MarkovChain(vocabulary=16, points=128))),
            "one kind",
        ),
        (lambda: learners.Ridge(task=tasks.Recall()), "cannot read tokens"),
        (lambda: learners.Bigram(task=tasks.Linear()), "needs a token task"),
        (lambda: learners.InContext(task=tasks.Recall(), encoding="set"), "Use 'ids'"),
        (
            lambda: learners.InContext(task=tasks.Linear(), tied_embeddings=True),
            "only a token task",
        ),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises(icljax.InputError, match=message):
        make()


def test_the_induction_pattern_rewards_only_attention_to_what_followed():
    task = tasks.MarkovChain(points=40)
    ids = np.random.default_rng(0).integers(0, 2, 40)
    pattern = jax.jit(task.induction_pattern)(icljax.Prompt(ids[:, None], ids[:, None], 40))

    def strength(weights):
        weights = np.tril(weights + np.full((40, 40), 1e-9))
        return float((pattern * weights / weights.sum(axis=1, keepdims=True)).sum())

    assert strength(ids[:, None] == np.roll(ids, 1)) > 0.2
    for other in (1, ids[:, None] == ids, np.eye(40, k=-1)):
        assert strength(other) == pytest.approx(0, abs=1e-5)
