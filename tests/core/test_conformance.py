import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import ConformanceError, Learner, Task
from icljax.images.domains import made_up
from icljax.learners import Adapter, Bayes, InContext
from icljax.tasks import Episodes, GaussianKernel, Linear, LinearDomains, Mixture, Pooled, Prototype

TASK = LinearDomains(dim=2, points=6)
CLASSES = Prototype(classes=3, points=6)
SMALL = {"width": 8, "heads": 2, "layers": 2}


EPISODES = Episodes(classes=2, shots=2, queries=1, flip_signs=True).over({"a": made_up(0)})
ROWS = icljax.Dataset.of({"x": np.arange(20.0).reshape(10, 2), "y": np.arange(10.0)})
CELLS = np.random.default_rng(0).normal(size=(10, 4, 2))
RECORDED = icljax.tasks.from_arrays(CELLS, CELLS.sum(axis=-1))
NEED_FILES = ("csv", "language_model")  # The tests that write their files check these.
TASK_FIELDS = {
    "episodes": {name: value for name, value in vars(EPISODES).items() if name != "points"},
    "pooled": {"base": TASK},
    "real_table": {"rows": ROWS, "dim": 2, "points": 6},
    "table_prior": {"dim": 2, "points": 6, "classes": 3},
    "shifted": {"base": TASK, "shift": "input_noise"},
    "recorded": {name: getattr(RECORDED, name) for name in ("data", "means", "deviations")}
    | {"dim": 2, "points": 3},
    "text": {"inputs": tuple("abcdef"), "outputs": tuple("xyxyxy"), "points": 4},
}
TOKEN_RULES = icljax.registered(icljax.learners.TokenRule)
LEARNER_FIELDS = {
    "icl": SMALL,
    "gaussian_process": {"task": GaussianKernel(dim=2, points=6)},
    "similarity_icl": {"task": EPISODES, "width": 4, "layers": 1, "rank": 2},
    "discrete_bayes": {"task": Pooled(base=TASK, size=4)},
    "version_space": {"task": icljax.tasks.Majority(dim=3, points=6)},
    "elimination": {"task": icljax.tasks.Conjunction(dim=3, points=6)},
    **dict.fromkeys(TOKEN_RULES, {"task": icljax.tasks.Recall(vocabulary=6, points=10)}),
    "tabular": {"width": 4, "heads": 2, "rounds": 1},
    "lasso": {"steps": 50},
    "network": {"hidden": 4, "steps": 10},
    "bayes_classifier": {
        "task": Mixture(tasks=("prototype", "amortized"), points=6),
        "particles": 64,
    },
    **dict.fromkeys(
        (
            "fixed_protonet",
            "mean_rule",
            "selector",
            "constructed",
            "standardised",
            "logistic_regression",
            "whitened_logistic",
        ),
        {"task": CLASSES},
    ),
    **dict.fromkeys(
        ("matchnet", "protonet", "cnp", "maml"), {"task": CLASSES, "width": 4, "layers": 1}
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(k, marks=[pytest.mark.long] * (k == "table_prior"))
        for k in icljax.registered(Task)
        if k not in NEED_FILES
    ],
)
def test_every_task(kind):
    icljax.check(icljax.registered(Task)[kind](**TASK_FIELDS.get(kind, {})))


QUICK = ("icl", "bayes", "least_squares", "ridge", "protonet", "maml", "backoff_trigram")
LONG = (
    "tabular",
    "bayes_classifier",
    "similarity_icl",
    "selector",
    "unigram",
    "trigram",
    "backoff_bigram",
)
SPEEDS = dict.fromkeys(QUICK, ()) | dict.fromkeys(LONG, pytest.mark.long)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(k, marks=SPEEDS.get(k, pytest.mark.slow))
        for k in icljax.registered(Learner)
        if k not in NEED_FILES
    ],
)
def test_every_learner(kind):
    icljax.check(icljax.registered(Learner)[kind](**{"task": TASK} | LEARNER_FIELDS.get(kind, {})))


@pytest.mark.long
@pytest.mark.parametrize("kind", sorted(icljax.registered(Adapter).keys() - {"full"}))
def test_every_adapter_on_the_interleaved_encoding(kind):
    model = InContext(task=TASK, encoding="interleaved", **SMALL)
    learner = icljax.registered(Adapter)[kind]().attach(model)
    params = jax.jit(learner.init)(jax.random.key(0))
    params["adapter"] = jax.tree.map(lambda w: w + 0.1, params["adapter"])
    icljax.check(learner, params)


@pytest.mark.long
def test_the_bayes_rule_on_a_mixture_prior():
    icljax.check(Bayes(task=TASK.replace(covariance="wishart")))


class Mean(Learner):
    def predict(self, params, prompt, x_query):
        total = prompt.zero_padded().y.sum(axis=0)
        return jnp.tile(total / jnp.maximum(prompt.n, 1), (len(x_query), 1))


class SeesItsTarget(Mean):
    def prequential(self, params, prompt):
        return prompt.y


class ReadsPadding(Mean):
    def predict(self, params, prompt, x_query):
        return super().predict(params, prompt._replace(n=len(prompt.x)), x_query)


class MixesQueries(Mean):
    def predict(self, params, prompt, x_query):
        return super().predict(params, prompt, x_query) + x_query.mean()


class DividesByN(Mean):
    def predict(self, params, prompt, x_query):
        return super().predict(params, prompt, x_query) / prompt.n


class Disagrees(Mean):
    def prequential(self, params, prompt):
        return super().prequential(params, prompt) + 1


class CopiesLast(Learner):
    order_invariant = True

    def predict(self, params, prompt, x_query):
        return jnp.tile(prompt.zero_padded().y[prompt.n - 1], (len(x_query), 1))


@pytest.mark.parametrize(
    ("cls", "rule"),
    [
        (SeesItsTarget, "own target"),
        (ReadsPadding, "padding"),
        (MixesQueries, "other queries"),
        (DividesByN, "n = 0"),
        (Disagrees, "agrees with predict"),
        (CopiesLast, "order"),
    ],
)
def test_a_faulty_learner_is_caught(cls, rule):
    with pytest.raises(ConformanceError, match=rule):
        icljax.check(cls(task=TASK))


@pytest.mark.parametrize(
    ("truth", "rule"),
    [
        (lambda self, w, x: x @ w, "targets are"),
        (lambda self, w, x: (x @ w - (x @ w).mean())[:, None], "row by row"),
    ],
)
def test_a_faulty_task_is_caught(truth, rule):
    with pytest.raises(ConformanceError, match=rule):
        icljax.check(type("Faulty", (Linear,), {"truth": truth})())
