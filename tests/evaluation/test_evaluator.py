"""One evaluator for every sort of predictor, checked against NumPy and scikit-learn."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import icljax
from icljax import InputError, learners, tasks
from icljax.core.targets import squared_error
from icljax.evaluation import Domains, Measure, Prompts, agreement, score, seed_keys

TASK = tasks.Linear(dim=2, points=5)
CLASSES = tasks.Prototype(dim=2, points=6, classes=3)
OLS, ZERO = learners.LeastSquares(task=TASK), learners.Zero(task=TASK)


def lstsq(x, y, x_query):
    return x_query @ np.linalg.lstsq(x.astype(float), y)[0]


def evaluate(models, task=TASK, prompts=6, **options):
    return icljax.evaluate(models, task, prompts=prompts, references=False, **options)


@pytest.mark.parametrize(
    "condition",
    [
        Prompts(task=TASK, count=7),
        Prompts(task=tasks.RepeatedQuery().apply(TASK), count=3),
        Prompts(task=TASK, count=3, sizes=(0, 1, 4), queries=5),
        Domains(task=tasks.LinearDomains(dim=2, points=5, noise=0), count=3, prompts=2),
    ],
    ids=["curve", "shifted queries", "chosen sizes", "domains"],
)
def test_a_function_is_called_once_a_prediction_and_scores_as_its_learner_does(condition):
    calls = []

    def counted(x, y, x_query):
        calls.append(len(x))
        return lstsq(x, y, x_query)

    scores = score({"numpy": counted, "jax": OLS}, condition, seed_keys(2))
    prompts = 2 * condition.count * condition.prompts_per_unit
    assert calls == [*condition.context_sizes] * prompts
    chex.assert_shape(scores.of("jax"), (2, condition.count, len(condition.context_sizes)))
    chex.assert_trees_all_close(scores.of("numpy"), scores.of("jax"), rtol=1e-3, atol=1e-5)


@settings(max_examples=4)
@given(count=st.integers(1, 9), seed=st.integers(0, 2**32 - 1))
def test_a_prompt_does_not_depend_on_how_many_are_scored(count, seed):
    few, many = (
        score({"zero": ZERO}, Prompts(task=TASK, count=n), [jax.random.key(seed)]).of("zero")
        for n in (count, 9)
    )
    chex.assert_trees_all_close(few, many[:, :count], rtol=1e-6)


def test_kept_prompts_and_predictions_are_the_scored_ones():
    def vandal(x, y, x_query):
        x[:], y[:], x_query[:] = 0, 0, 0
        return [0]

    results = evaluate({"vandal": vandal, "ridge": Ridge(0.5, fit_intercept=False)}, keep=True)
    x, y, _ = results.prompts
    chex.assert_shape([results.predictions["ridge"], y[..., 0]], (6, 5))
    for a, b, predicted in zip(x, y[..., 0], results.predictions["ridge"], strict=True):
        w = np.linalg.solve(a[:3].T @ a[:3] + 0.5 * np.eye(2), a[:3].T @ b[:3])
        assert predicted[3] == pytest.approx(a[3] @ w, abs=1e-5)
    errors = (results.predictions["ridge"] - results.kept.truth[..., 0]) ** 2
    chex.assert_trees_all_close(results.scores["ridge"], errors / TASK.signal_power, rtol=1e-5)
    with pytest.raises(InputError, match="keep=True"):
        _ = evaluate(ZERO).prompts


def test_an_estimator_that_needs_more_examples_falls_back_and_says_so(caplog):
    own = KNeighborsRegressor(3)
    found = evaluate({"theirs": own, "ours": learners.NearestNeighbours(task=TASK)})
    chex.assert_trees_all_close(found.scores["theirs"], found.scores["ours"], rtol=1e-4)
    assert caplog.text.count("theirs refused some contexts of up to 2 examples") == 1
    assert not hasattr(own, "n_samples_fit_")
    with pytest.raises(InputError, match="KNeighborsRegressor fails on the longest context"):
        evaluate(KNeighborsRegressor(9))


def test_classifiers_may_give_classes_or_probabilities():
    def nearest(x, y, x_query):
        if not len(x):
            return np.full((len(x_query), 3), 1 / 3)
        return y[((x_query[:, None] - x) ** 2).sum(-1).argmin(1)]

    models = {"nearest": nearest, "logistic": LogisticRegression()}
    results = evaluate(models, CLASSES, keep=True)
    x, y, _ = results.prompts
    chex.assert_trees_all_close(results.scores["nearest"][:, 0], np.full(6, 1 / 3, "f"))
    same = y[:, 0].argmax(-1) == y[:, 1].argmax(-1)
    assert (results.scores["nearest"][:, 1] == same).all()
    mixed = [i for i in range(6) if len(set(y[i, :5].argmax(-1))) > 1]
    assert mixed
    for i in mixed:
        fitted = LogisticRegression().fit(x[i, :5], y[i, :5].argmax(-1))
        got = results.predictions["logistic"][i, 5, fitted.classes_]
        assert got == pytest.approx(fitted.predict_proba(x[i, 5:])[0], abs=1e-5)


def test_agreement_counts_equal_choices():
    def always(label):
        return lambda x, y, x_query: np.full(len(x_query), label)

    rules = {"a": always(0), "b": always(0), "c": always(1), "d": always(2)}
    found = agreement(rules, CLASSES, jax.random.key(0), 5, [0, 2], queries=4)
    assert (found.between("a", "b") == 1).all() and not found.between("a", "c").any()
    assert (sum(found.between(name, "truth") for name in "acd") == 1).all()
    assert all(
        (found.between(a, b) == found.between(b, a)).all() for a in "ac" for b in found.names
    )


def test_relative_error_is_relative_to_zero_on_what_is_scored():
    doubled = tasks.ScaleInputs(factor=2).apply(TASK)
    for task in (doubled, tasks.Pooled(base=TASK, size=1)):
        results = evaluate(ZERO, task, 512)
        assert results.metric == "relative_error"
        assert results.scores["zero"].mean(axis=0) == pytest.approx(1, abs=1e-5)
    assert evaluate(ZERO, TASK, 4096).scores["zero"].mean() == pytest.approx(1, abs=0.06)
    old_scale = evaluate(ZERO, doubled, 4096, metric="normalised_error")
    assert old_scale.scores["zero"].mean() == pytest.approx(4, rel=0.06)


def test_a_metric_may_be_a_name_a_function_or_another_predictor():
    def cubed(answers, labels):
        return jnp.abs(answers - labels)[:, 0] ** 3

    plain, own = (evaluate(ZERO, metric=metric) for metric in ("absolute_error", cubed))
    assert own.rows()[0]["metric"] == "cubed"
    chex.assert_trees_all_close(own.scores["zero"], plain.scores["zero"] ** 3, rtol=1e-5)
    metrics = {"gap": Measure(squared_error, against="ols"), "error": squared_error}
    scores = score({"ols": OLS, "zero": ZERO}, Prompts(task=TASK, count=6), seed_keys(1), metrics)
    gap, error = (scores.of("zero", metric=name)[..., 3:] for name in metrics)
    chex.assert_trees_all_close(gap, error, rtol=1e-3, atol=1e-6)
    assert not scores.of("ols").any()


@pytest.mark.slow
def test_a_list_is_one_model_for_each_seed(spec, tmp_path):
    settings = {"steps": 2, "batch_size": 8, "optimizer": "adam", "workdir": tmp_path}
    models = icljax.train(TASK, spec.model, seed=1, seeds=2, **settings)
    assert models[1].checksum == icljax.train(TASK, spec.model, seed=2, **settings).checksum
    results = evaluate({"icl": models, "zero": ZERO}, None, keep=True)
    for seed, model in enumerate(models):
        alone = evaluate(model, seed=seed).scores["icl"]
        chex.assert_trees_all_equal(results.scores["icl"][seed], alone)
    chex.assert_shape([results.scores["zero"], results.predictions["icl"]], (2, 6, 5))
    assert results.difference("icl", "zero")[3:] == ("seeds", 2)
    assert list(evaluate(models).scores) == ["icl"]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (lstsq, {"task": None}, "Pass a task"),
        (LinearRegression, {}, "cannot score a class"),
        ("icl", {}, "cannot score a str"),
        ({"a": [ZERO], "b": [ZERO, ZERO]}, {}, "same number of seeds"),
        ({"a": []}, {}, "must hold a model"),
        (lambda x, y, q: [1, 2], {}, r"must return shape \[1\]"),
        (lambda x, y, q: None, {}, "returned None"),
        (lambda x, y, q: [7], {"task": CLASSES}, "class numbers below 3"),
        (ZERO, {"metric": "accuracy"}, "unknown metric 'accuracy'"),
        (ZERO, {"metric": lambda a, b: (a - b).sum()}, "one score a row"),
        (ZERO, {"seed": 2**32}, "seed must be a whole number"),
        (ZERO, {"seed": None}, "seed must be a whole number"),
        (ZERO, {"prompts": 2.5}, "prompts must be a whole number"),
    ],
)
def test_bad_arguments_get_one_line(models, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(models, **options)


def test_memory_is_checked_on_the_task_that_is_scored():
    model = learners.InContext(task=CLASSES, width=8, heads=1, layers=1, encoding="set")
    with pytest.raises(InputError, match="scoring icl"):
        evaluate((model, None), CLASSES.replace(points=16_000), 2)


def test_chosen_sizes_keep_their_number_of_queries_under_a_longer_context():
    condition = Prompts(task=tasks.LongerContext().apply(TASK), count=2, sizes=(1, 3), queries=4)
    assert jax.eval_shape(condition.ask, jax.random.key(0)).truth.shape == (2, 4, 1)


def test_queries_that_would_ignore_a_shift_or_a_subclass_are_refused():
    class Doubled(tasks.Linear):
        factor: float = 2.0

        def sample(self, key, domain=None, **sizes):
            prompt, truth, function = super().sample(key, domain, **sizes)
            return icljax.core.Sample(prompt, self.factor * truth, function)

    shift = tasks.OrthogonalQuery()
    with pytest.raises(InputError, match="sizes: this task has its own query"):
        Prompts(task=shift.apply(TASK), count=2, sizes=(1,))
    with pytest.raises(InputError, match="mislabelled"):
        Prompts(task=shift.apply(Doubled()), count=2)
    assert Prompts(task=shift.apply(Doubled(factor=1)), count=2).task.separate_queries


def test_a_metric_is_read_afresh_at_each_call():
    scale = [1.0]

    def scaled(answers, labels):
        return scale[0] * squared_error(answers, labels)

    before = evaluate(ZERO, metric=scaled).scores["zero"]
    scale[0] = 3.0
    chex.assert_trees_all_close(evaluate(ZERO, metric=scaled).scores["zero"], 3 * before)


def test_common_slips_are_named(caplog):
    with pytest.raises(InputError, match="rivals in a dict"):
        evaluate([Ridge(), LinearRegression()])
    with pytest.raises(InputError, match="jax.numpy"):
        evaluate(ZERO, metric=lambda answers, labels: np.abs(answers - labels)[:, 0])
    with pytest.raises(IndexError, match="called with 0 examples"):
        evaluate(lambda x, y, x_query: y[[-1]])
    evaluate({"blank": lambda x, y, x_query: [np.nan]})
    assert "blank has NaN scores" in caplog.text
