"""The search over ICL's and M²-ICL's rates and recipes."""

import csv
import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icljax
from icljax.evaluation import Adaptation, Recipe
from icljax.launching import launch, read_config
from icljax.launching.collection import leaves
from icljax.launching.sweeps import build_experiment
from icljax.launching.tuning import trial_jobs
from icljax.runs import Store, Trained
from icljax.training import DivergenceError, MetaMAML
from icljax.tuning import fair_search
from icljax.tuning.grids import Axis, Grid
from icljax.tuning.recipe_search import RecipeSpace

MEASURED = Path(__file__).parents[2] / "docs" / "measured"
BOTH = Adaptation(schedules=("constant", "cosine"))


def distance(value, best):
    return math.log2(value / best) ** 2


@given(st.floats(-5, 5), st.floats(-5, 5))
def test_a_grid_grows_to_the_point_nearest_the_optimum(x, y):
    grid = Grid(Axis(1.0), Axis(1.0))
    grid.descend(lambda point: distance(point[0], 2**x) + distance(point[1], 2**y), limit=99)
    assert np.log2(grid.best) == pytest.approx((x, y), abs=0.51)
    assert not grid.edges and not grid.must_grow


def test_a_grid_keeps_to_its_limit_and_its_listed_values_and_retreats_from_divergence():
    cut = Grid(Axis(1.0), Axis(3, listed=(1, 2, 5)))
    cut.descend(lambda point: -point[0] - point[1], limit=6)
    assert len(cut) == 6 and cut.edges == [0]
    listed = Grid(Axis(3, listed=(1, 2, 5)), Axis(4, whole=True))
    listed.descend(lambda point: point[1] - point[0], limit=99)
    assert (listed.best, listed.edges) == ((5, 1), [1])
    unstable = Grid(Axis(64.0))
    unstable.descend(lambda point: math.nan if point[0] > 2 else distance(point[0], 1), limit=99)
    assert unstable.best == (1,)


def test_a_search_finds_another_optimizer_and_schedule_and_follows_a_valley():
    def error(recipe):
        optimizer, rate, steps, schedule = recipe
        valley = 9 * distance(rate * steps, 0.96) + 0.1 * distance(steps, 8)
        return 1 + valley + (optimizer != "sgd") + (schedule != "cosine")

    found = RecipeSpace(BOTH, ()).search(error, Recipe("adam", 0.015, 64))
    assert found == (Recipe("sgd", 0.12, 8, "cosine"), 1, ())


@pytest.mark.parametrize(("gain", "steps"), [(0.005, 1), (0.02, 256)])
def test_more_steps_must_lower_the_error_by_a_percent_for_each_doubling(gain, steps):
    def error(recipe):
        return (1 + distance(recipe.rate, 0.01)) * (1 - gain) ** math.log2(min(recipe.steps, 256))

    assert RecipeSpace(BOTH, ()).descend(error, Recipe("sgd", 0.01, 16)).recipe.steps == steps


class Bowl(Store):
    """Stands in for training and adapting, with errors whose optimum is known."""

    def __init__(self, workdir):
        super().__init__(workdir)
        self.jobs, self.scored = [], []

    def try_all(self, jobs):
        self.jobs += jobs
        return [self.model(job.spec) for job in jobs]

    def model(self, spec):
        if spec.train.learning_rate > 0.05:
            return DivergenceError()
        model = object.__new__(Trained)
        vars(model)["spec"] = spec
        return model

    def scores(self, model, seed, split, domains, adaptation, tasks, recipes, label):
        self.scored.append(SimpleNamespace(seed=seed, split=split, recipe=recipes[0]))
        (recipe,), rate = recipes, model.spec.train.learning_rate
        error = 1 + distance(recipe.rate, 0.006) + distance(recipe.steps, tasks)
        error += (recipe.optimizer != "adam") + (recipe.schedule != "cosine")
        if isinstance(objective := model.spec.objective, MetaMAML):
            error += distance(rate, 0.04) + distance(objective.inner_rate, 0.025)
        else:
            error += distance(rate, 0.005)
        return np.full((1, domains.count, 1), error)


@pytest.fixture
def bowl(tmp_path, monkeypatch):
    store = Bowl(tmp_path)
    monkeypatch.setattr(fair_search, "adapted_scores", store.scores)
    return store


def experiment(preset="small", **flags):
    flags = {path.replace("__", "."): value for path, value in flags.items()}
    return build_experiment(read_config(f"m2icl:{preset}", flags))


def test_both_learners_get_the_same_trials_on_unscored_seeds_and_end_inside_their_grids(bowl):
    ready, _, tables = experiment("search").search().result(bowl, True)
    assert ready.rates == {"icl_rate": 0.005, "m2icl_rate": 0.04, "inner_rate": 0.025}
    assert ready.recipes == tuple(
        (learner, tasks, "adam", 0.006, tasks, "cosine")
        for learner in ("icl", "m2icl")
        for tasks in (64, 256, 1024)
    )
    edges = {r["at_edge_of_grid"] for t in ("learning_rates", "recipes") for r in tables[t].rows}
    assert edges == {"no"}
    tried = [row["learner"] for row in tables["rate_trials"].rows]
    assert tried.count("icl") == tried.count("m2icl") > 5
    assert None in [row["validation_error"] for row in tables["rate_trials"].rows]
    assert {job.seed for job in bowl.jobs} == {call.seed for call in bowl.scored} == {1000, 1001}
    assert {call.split for call in bowl.scored} == {"validation domains"}
    assert len({job.spec.start for job in bowl.jobs} - {None}) == 1
    assert ready.models()["icl"].start == bowl.jobs[0].spec

    bowl.jobs.clear()
    again = experiment("search").search().result(bowl, False)
    assert (again.experiment, again.tables, bowl.jobs) == (ready, tables, [])
    (record,) = bowl.workdir.glob("rates/*/search.json")
    winners = json.loads(record.read_text())["winners"]
    record.write_text(record.read_text()[:100])
    assert experiment("search").search().result(bowl, False) is None
    kept = experiment("search", tuned=[winners]).search().result(bowl, False).experiment
    assert (kept.models(), kept.recipes) == (ready.models(), ready.recipes)


@pytest.mark.parametrize("config", ["m2icl", "m2icl:medium", "adapters", "adapters:medium"])
def test_the_shipped_presets_have_their_winners(config):
    assert not list(trial_jobs(leaves(build_experiment(read_config(config)))))


@pytest.mark.parametrize(
    ("flags", "searches"),
    [
        ({"seeds": 2, "test_domains": 4, "prompts": 9, "train__log_every": 7}, False),
        ({"train__learning_rate": 0.123}, False),
        ({"task__dim": 3, "rate_search": None}, False),
        ({"task__dim": 3}, True),
        ({"model__width": 16}, True),
        ({"train__steps": 50}, True),
        ({"pretrain__steps": 50}, True),
        ({"maml__inner_steps": 1}, True),
        ({"adapter__kind": "lora"}, True),
        ({"adaptation__optimizers": "sgd"}, True),
        ({"adaptation__steps": 5}, True),
        ({"tuned": None}, True),
    ],
)
def test_a_run_searches_again_only_if_its_setting_was_not_tuned(flags, searches, tmp_path):
    search = experiment(**flags).search()
    assert bool(search and not search.result(Store(tmp_path), False)) == searches
    assert not list(tmp_path.iterdir())


def test_a_new_search_starts_from_the_winners_and_leaves_what_the_user_set(bowl):
    winners = experiment().tuned[0]
    config = read_config(
        "m2icl", {"task.dim": 3, "maml.inner_rate": winners.inner_rate, "adaptation.steps": (2, 5)}
    )
    config.pretrain.learning_rate = 0.0321
    ready, method, tables = build_experiment(config).search().result(bowl, True)
    first = next(row for row in tables["rate_trials"].rows if row["learner"] == "m2icl")
    assert first["learning_rate"] == winners.m2icl_rate
    assert bowl.scored[0].recipe.rate == winners.recipes[0][3]
    assert ready.rates == {
        "icl_rate": 0.0321,
        "m2icl_rate": pytest.approx(0.04, rel=0.42),
        "inner_rate": winners.inner_rate,
    }
    assert {call.recipe.steps for call in bowl.scored} == {2, 5}
    assert len(ready.fixed_recipes) == 6
    assert "You set pretrain.learning_rate, maml.inner_rate, adaptation.steps" in method[-1]


def test_a_rate_that_the_user_sets_is_used_beside_the_other_winners(tmp_path):
    ready = (
        experiment(train__learning_rate=0.123).search().result(Store(tmp_path), False).experiment
    )
    assert ready.rates == experiment().rates | {"m2icl_rate": 0.123}


def test_the_default_run_keeps_the_best_of_its_published_search():
    with (MEASURED / "m2icl.search" / "rate_trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    default = experiment()
    for learner, rates in {
        "icl": {"learning_rate": default.pretrain.learning_rate},
        "m2icl": {
            "learning_rate": default.train.learning_rate,
            "inner_rate": default.maml.inner_rate,
        },
    }.items():
        tried = [row for row in rows if row["learner"] == learner]
        assert len(tried) == default.tuned[0].trials
        best = min(tried, key=lambda row: float(row["validation_error"]))
        for column, rate in rates.items():
            values = [float(row[column]) for row in tried]
            assert min(values) < rate == float(best[column]) < max(values)
    assert not default.tuned[0].at_edge and len(default.fixed_recipes) == 6


@pytest.mark.slow
def test_a_run_that_searches_reports_the_models_and_recipes_that_won(tmp_path, capsys):
    flags = {"rate_search.most_rates": 2, "rate_search.validation_prompts": 32, "seeds": 2}
    flags |= {"maml.inner_rate": 0.01, "adaptation.tasks": 16, "test_domains": 2}
    flags |= {"adaptation.schedules": ("constant", "cosine")}
    config = read_config("m2icl:smoke", flags)
    planned = launch(config, tmp_path, dry_run=True)
    assert "to tune" in capsys.readouterr().out and not list(tmp_path.iterdir())
    report = icljax.run(config, workdir=tmp_path)
    assert report.folder == planned
    tried, models = report.to_frame("rate_trials"), report.to_frame("models")
    best = tried.loc[tried.groupby("learner").validation_error.idxmin()]
    assert set(zip(models.model, models.learning_rate, strict=True)) == set(
        zip(best.learner, best.learning_rate, strict=True)
    )
    assert tried.learner.tolist() == ["icl", "icl", "m2icl", "m2icl"]
    assert set(report.to_frame("recipe_trials").schedule) == {"constant", "cosine"}
    assert len(report.to_frame("recipes")) == 2
    launch(config, tmp_path, dry_run=True)
    listed = capsys.readouterr().out
    assert listed.count("stored") == 4 and "to t" not in listed
