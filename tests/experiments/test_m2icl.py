import contextlib
import json
import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax.core import InputError, Task, build
from icljax.evaluation import Adaptation, Recipe, Scores, Series, judge, score
from icljax.experiments import M2ICL, Experiment
from icljax.launching import launch, read_config
from icljax.reporting.tables import read_table
from icljax.training.costs import draw_cost
from icljax.tuning import adapting
from icljax.tuning.adapting import Tuning


@given(
    preset=st.sampled_from(["smoke", "small", "paper"]),
    steps=st.integers(1, 1000),
    batch=st.integers(1, 100),
)
def test_icl_gets_at_least_the_compute_of_m2icl(preset, steps, batch):
    flags = {"train.steps": str(steps), "pretrain.batch_size": str(batch), "pretrain.patience": "3"}
    specs = build(Experiment, read_config(f"configs/m2icl.py:{preset}", flags)).models()
    icl, m2icl = specs["icl"], specs["m2icl"]
    passes = m2icl.train.steps * m2icl.train.batch_size * draw_cost(m2icl.objective).passes
    assert icl.train.steps * batch >= passes
    assert icl.start == m2icl.start
    assert icl.train.patience == 0


def two_counts():
    return build(Experiment, read_config("m2icl:smoke", {"adaptation.tasks": "8,64"}))


def claims(errors):
    """From errors by learner and number of tasks."""
    series = {
        (name, f"{0 if name == 'icl' else tasks} tasks", ""): Series(values, [], "domains")
        for (name, tasks), values in errors.items()
    }
    return two_counts().claims_from(Scores(series))


def test_claims_follow_the_scores():
    noise = np.random.default_rng(0).normal(0, 0.01, size=(1, 32, 3))
    errors = {"icl": (5, 5), "icl_adapted": (1, 3), "m2icl_adapted": (2, 2)}
    errors["empirical_bayes"] = (1, 1)
    scores = {
        (name, tasks): (1 + noise) * error
        for name, pair in errors.items()
        for tasks, error in zip((8, 64), pair, strict=True)
    }
    assert {claim.id: claim.verdict for claim in claims(scores)} == {
        "m2icl_beats_icl_8": "supported",
        "m2icl_beats_icl_64": "supported",
        "m2icl_beats_icl_adapted_8": "contradicted",
        "m2icl_beats_icl_adapted_64": "supported",
        "advantage_shrinks": "contradicted",
        "gain_grows": "contradicted",
        "advantage_is_marginal": "contradicted",
        "m2icl_beats_icl_at_longest": "supported",
        "m2icl_beats_empirical_bayes": "contradicted",
    }


@pytest.mark.parametrize(
    ("leads", "wanted"),
    [
        (
            (0.5, 0.25),
            "Yes, with 8 adaptation tasks: M²-ICL's error is then 0.5 below .* smaller by 0.25",
        ),
        ((-0.5, 0.25), "No, not with 8 .* 0.5 above adapted ICL's. With 64 .* larger by 0.75"),
        ((0, 0), "This run does not decide .* is not decided"),
    ],
)
def test_the_answer_follows_the_main_verdicts(leads, wanted):
    luck = np.array([-0.01, 0.0, 0.01])[:, None, None] * np.ones((3, 2, 1))
    scores = {(name, n): 1 + 0 * luck for name in ("icl", "m2icl_adapted") for n in (8, 64)}
    scores["icl_adapted", 8], scores["icl_adapted", 64] = 1 + leads[0] + luck, 1 + leads[1] - luck
    assert re.match(wanted, two_counts().report_answer(judge(list(claims(scores)))))
    one_seed = {key: values[:1] for key, values in scores.items()}
    assert not two_counts().report_answer(judge(list(claims(one_seed))))


@pytest.mark.parametrize(
    ("tasks", "main"),
    [
        ("64,1024", ("m2icl_beats_icl_adapted_64", "advantage_shrinks")),
        ("8,32", ("m2icl_beats_icl_adapted_8", "advantage_shrinks")),
        ("64", ("m2icl_beats_icl_adapted_64",)),
    ],
)
def test_the_main_claims_follow_the_numbers_of_tasks(tasks, main):
    config = read_config("m2icl:smoke", {"adaptation.tasks": tasks})
    assert build(Experiment, config).main_claims == main


def test_tuning_passes_over_a_recipe_that_diverged():
    grid = [Recipe("sgd", rate, 1) for rate in (0.1, 0.2, 0.3)]
    run = Tuning("icl", 0, 8, grid, np.array([np.nan, 2.0, 1.0]))
    assert (run.best, run.edges) == (grid[2], "highest rate, most steps")


def test_the_grid_grows_until_its_best_recipe_is_inside():
    def bowl(recipes):
        return np.array([np.log(r.rate) ** 2 + np.log(r.steps / 8) ** 2 for r in recipes])

    def tuned(growth):
        grid = Adaptation(optimizers="sgd", sgd_rates=(0.03, 0.1), steps=(1, 2), growth=growth)
        return adapting.tune("icl", 0, 8, grid, bowl)

    assert (tuned(0).best, tuned(0).edges) == (Recipe("sgd", 0.1, 2), "highest rate, most steps")
    assert (tuned(9).best, tuned(9).edges) == (Recipe("sgd", 1.0, 8), "no")
    assert len(tuned(9).grid) == len(set(tuned(9).grid)) == 5 * 5


@pytest.mark.slow
def test_the_experiment_is_fair_and_complete(tmp_path, monkeypatch, capsys):
    calls = []

    def watched(predictors, domains, keys):
        (model,) = predictors.values()
        key = tuple(jax.random.key_data(keys[0]).tolist())
        calls.append((key, domains.count, model.tasks, model.recipes))
        return score(predictors, domains, keys)

    monkeypatch.setattr(adapting, "score", watched)
    config = read_config(
        "configs/m2icl.py:smoke",
        {"adapter.kind": "prefix", "warm_start": "True", "pretrain.steps": "20"},
    )
    folder = launch(config, tmp_path)

    tuning, testing = calls[::2], calls[1::2]
    assert tuning[:3] == tuning[3:]
    assert len({call[:2] for call in testing}) == 1
    assert testing[0][0] != tuning[0][0]
    assert testing[0][1] >= 32
    grid = read_table(folder, "tuning")
    for call, chosen in zip(testing, read_table(folder, "recipes"), strict=True):
        own = [
            r for r in grid if (r["learner"], r["tasks"]) == (chosen["learner"], chosen["tasks"])
        ]
        best = min(own, key=lambda row: float(row["validation_error"]))
        assert call[3][-1] == Recipe(best["optimizer"], float(best["rate"]), int(best["steps"]))

    rows = read_table(folder, "results")
    assert list(rows[0])[:7] == ["learner", "condition", "n", "metric", "mean", "low", "high"]
    assert len(rows) == 8 * 3 * 11
    assert {(row["interval_over"], row["count"]) for row in rows} == {("domains", "32")}
    assert all(float(row["low"]) < float(row["mean"]) < float(row["high"]) for row in rows)
    means = {(r["learner"], r["tasks"]): float(r["mean"]) for r in read_table(folder, "summary")}
    assert min(means.values()) > 0.99 * means["bayes_domain", "0"]
    assert means["empirical_bayes", "64"] < 1.1 * means["bayes_domain", "0"]
    effects = {c["id"]: c["effect"] for c in json.loads((folder / "claims.json").read_text())}
    gap = means["icl_adapted", "64"] - means["m2icl_adapted", "64"]
    assert effects["m2icl_beats_icl_adapted_64"] == pytest.approx(gap, abs=1e-6)
    screen, bar = capsys.readouterr()
    assert screen.endswith(f"Report: {folder / 'report.html'}\n")
    assert len(screen.splitlines()) <= 24 and max(map(len, screen.splitlines()[:-1])) <= 80
    assert bar.count("\n") == 1 and " left, m2icl, seed 0 (step" in bar and "100%" in bar


@pytest.mark.parametrize("groups", [3, 10_000, 2**31 - 1])
def test_domains_that_training_would_also_meet_are_refused(groups):
    class Groups(Task):
        def sample_domain(self, key):
            return jax.random.randint(key, (), 0, groups)

        def sample_function(self, key, domain, active):
            return domain * active

        def truth(self, w, x):
            return (x @ w)[:, None]

    experiment = M2ICL(task=Groups(dim=2, points=4), model="icl", test_domains=2, prompts=2)
    refused = pytest.raises(InputError, match="test domains would also be trained on")
    with refused if groups < 10**6 else contextlib.nullcontext():
        experiment.preflight()


def test_a_mixture_of_two_tasks_has_no_unseen_domains():
    task = {"kind": "mixture", "tasks": ("linear", {"kind": "linear", "noise": 0.5})}
    with pytest.raises(InputError, match="only 2 different domains"):
        M2ICL(task=task, model="icl").preflight()


def test_a_users_domains_get_least_squares_and_no_bayes_rule():
    class Slopes(Task):
        def sample_domain(self, key):
            return jax.random.normal(key, (self.dim,))

        def sample_function(self, key, domain, active):
            return domain * active

        def truth(self, w, x):
            return (x @ w)[:, None]

    experiment = M2ICL(task=Slopes(dim=2, points=4), model="icl", test_domains=2, prompts=2)
    rules = next(experiment.evaluations()).run({}, seeds=[0])
    assert rules.predictors == ["least_squares"] and rules.last("least_squares").max() < 1e-6
    (figure,) = experiment.figures(rules)
    assert [line.learner for line in figure.lines] == ["least_squares"]
