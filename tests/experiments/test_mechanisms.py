"""The mechanism experiments: their claims on known answers."""

import numpy as np
import pytest

from icljax.core import build
from icljax.evaluation import Scores, Series
from icljax.experiments import Experiment
from icljax.experiments.mechanisms.one_step import best_step
from icljax.launching import read_config
from icljax.learners import GradientDescent, Ridge

ONE_STEP, RIDGE, ITERATIONS = build(Experiment, read_config("algorithms:smoke")).questions


def verdicts(claims):
    return [claim.verdict for claim in claims]


def test_the_closed_form_is_the_best_step_on_simulated_prompts():
    random = np.random.default_rng(0)
    x, w = random.uniform(-0.5, 0.5, (20_000, 10, 10)), random.normal(size=(20_000, 10, 1))
    step = x.mT @ x @ w / 10
    rate = (step * w).sum() / (step * step).sum()
    error = ((rate * step - w) ** 2).sum(axis=1).mean() / 24
    assert best_step(10, 10) == pytest.approx((rate, error), rel=0.01)


@pytest.mark.parametrize(("factor", "verdict"), [(1.02, "supported"), (2, "contradicted")])
def test_one_step_tells_the_best_rate_from_another(factor, verdict):
    ((case, task),) = ONE_STEP.tasks.items()
    step = GradientDescent(task=task, rate=factor * best_step(2, 3)[0])
    scores = ONE_STEP.replace(prompts=2048).measure(
        {f"linear_attention on {case}": [step] * 3}, range(3)
    )
    found = ONE_STEP.report(scores)
    assert verdicts(found.claims) == [verdict]


@pytest.mark.long
@pytest.mark.parametrize(
    ("penalties", "want"),
    [((0.12, 1.2), ["supported"] * 2), ((0.5, 0.3), ["contradicted"] * 2)],
)
def test_the_nearest_penalty_of_ridge_is_its_own(penalties, want):
    pairs = zip(RIDGE.tasks.items(), penalties, strict=True)
    models = {f"gpt2 on {case}": [Ridge(task=task, penalty=p)] * 3 for (case, task), p in pairs}
    found = RIDGE.report(RIDGE.measure(models, range(3)))
    assert [row["mean"] for row in found.tables["summary"].rows] == pytest.approx(penalties, 0.03)
    assert verdicts(found.claims) == want


def test_a_layers_best_count_is_not_picked_on_the_prompts_that_measure_it():
    noise = np.random.default_rng(0).normal(0, 0.01, (3, 3, 64, 2))
    rising = noise + np.array([[0.9, 0.5], [0.5, 0.9], [0.5, 0.9]])[:, None, None]
    lucky = 0.8 + noise + (np.arange(64) % 2 == 0)[:, None]
    cosines = {"newton": rising, "gradient_descent": lucky}
    assert verdicts(ITERATIONS.claims("model", cosines)) == ["supported"] * 2
    cosines = {"newton": rising[::-1], "gradient_descent": lucky + 0.15}
    assert verdicts(ITERATIONS.claims("model", cosines)) == ["contradicted"] * 2


def test_the_claims_of_emergence():
    study, noise = (
        build(Experiment, read_config("emergence")),
        np.linspace(0, 0.01, 6).reshape(3, 2),
    )
    settings = [(b, k) for b in study.bursts for k in study.item_classes]

    def judged(in_context):
        series = {("strongest head", "", ""): Series(noise.cumsum(axis=1)[:, None] + [0, 1], [])}
        for setting in settings:
            label = "burst {}, {:,} classes".format(*setting)
            accuracy = 0.1 + 0.8 * (setting == in_context) + noise[..., None]
            tests = {"new_classes": accuracy, "new_classes, ablated": 0.1 + noise[..., None]}
            tests |= dict.fromkeys(("in_weights", "in_weights, ablated"), 1 - accuracy)
            series |= {(test, label, ""): Series(values, []) for test, values in tests.items()}
        return verdicts(study.claims_from(Scores(series)))

    assert judged(settings[-1]) == ["supported"] * 7
    assert judged(settings[0]).count("contradicted") == 3
