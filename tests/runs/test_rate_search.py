import math
from types import SimpleNamespace

import pytest

import icljax
from icljax.experiments import Training
from icljax.launching import launch, read_config
from icljax.launching.tuning import Tuner
from icljax.reporting import Report
from icljax.runs import RateSearch, Store, Trained
from icljax.runs.scalars import read_scalars
from icljax.training import Curriculum, DivergenceError, Plain


@pytest.fixture
def bowl(tmp_path, monkeypatch):
    """A store that trains nothing. Trials do best at the rate `best`, and diverge from 1 up."""
    store = Store(tmp_path)
    store.tried, store.best = [], 0.003

    def try_all(jobs):
        store.tried += jobs
        return [
            SimpleNamespace(spec=spec, folder=spec.train.learning_rate)
            if spec.train.learning_rate < 1
            else DivergenceError()
            for _, spec, *_ in jobs
        ]

    def records(rate):
        return [{"step": 1, "validation_loss": math.log(rate / store.best) ** 2}]

    monkeypatch.setattr(store, "try_all", try_all)
    monkeypatch.setattr("icljax.runs.rate_search.read_scalars", records)
    return store


def at_rate(spec, rate):
    return spec.replace(train=spec.train.replace(learning_rate=rate))


@pytest.mark.parametrize(
    ("start", "tried"),
    [
        (0.003, [0.001, 0.003, 0.009]),
        (0.081, [0.001, 0.003, 0.009, 0.027, 0.081, 0.243]),
        (0.001, [0.000333, 0.001, 0.003, 0.009]),
    ],
)
def test_the_grid_grows_until_its_best_rate_is_inside(bowl, spec, start, tried):
    choice = RateSearch().choose(bowl, at_rate(spec, start))
    assert (choice.spec, list(choice.losses), choice.at_edge) == (spec, tried, False)
    assert {job.seed for job in bowl.tried} == {1000}
    assert RateSearch().choose(bowl, at_rate(spec, start)) == choice
    assert len(bowl.tried) == len(tried)


def test_a_grid_at_its_limit_says_so(bowl, spec, caplog):
    choice = RateSearch(most_rates=4).choose(bowl, at_rate(spec, 0.081))
    assert (choice.spec.train.learning_rate, choice.at_edge) == (0.009, True)
    assert "edge of the grid" in caplog.text


def test_a_grid_that_diverges_grows_downwards(bowl, spec):
    bowl.best = 0.1
    choice = RateSearch().choose(bowl, at_rate(spec, 8.1))
    assert (choice.spec.train.learning_rate, choice.losses[2.7]) == (0.1, math.inf)
    assert RateSearch().stored(bowl, at_rate(spec, 8.1)) == choice
    with pytest.raises(DivergenceError, match=r"every learning rate from 2\.7 to 24\.3"):
        RateSearch(most_rates=3).choose(bowl, at_rate(spec, 8.1))


def test_a_seed_that_diverges_at_the_tuned_rate_moves_all_to_a_lower_one(bowl, spec, monkeypatch):
    trials, limit = bowl.try_all, 0.002

    def try_all(jobs):
        if jobs[0].seed == 1000:
            return trials(jobs)
        return [
            DivergenceError("seed 1")
            if seed == 1 and tuned.train.learning_rate > limit
            else Trained(tuned, None, None, 0, 0, 0)
            for _, tuned, seed, _ in jobs
        ]

    monkeypatch.setattr(bowl, "try_all", try_all)
    fields = {"task": spec.task.replace(), "model": spec.model, "train": spec.train}
    experiment = Training(seeds=2, rate_search=RateSearch(), **fields)
    (models,) = Tuner(bowl).trained(experiment)[1].values()
    assert [model.spec.train.learning_rate for model in models] == [0.001, 0.001]
    limit = 0
    with pytest.raises(DivergenceError, match="seed 1"):
        Tuner(bowl).trained(experiment)


@pytest.mark.parametrize("damage", ["", "[1]", '{"a": 1}', '{"0.1": []}'])
def test_a_damaged_record_is_made_again(bowl, spec, damage):
    choice = RateSearch().choose(bowl, spec)
    next(bowl.workdir.glob("rates/*.json")).write_text(damage)
    assert RateSearch().stored(bowl, spec) is None
    assert RateSearch().choose(bowl, spec) == choice


def test_the_plan_of_a_shard_lists_only_its_own_trials(tmp_path, capsys):
    config = read_config("comparison:smoke")
    config.rate_search = icljax.node(RateSearch)
    trials = []
    for shard in (None, (0, 2), (1, 2)):
        launch(config, tmp_path, dry_run=True, shard=shard)
        trials.append(capsys.readouterr().out.count("trying"))
    assert trials[0] == trials[1] + trials[2] and min(trials) >= 3


def test_a_short_trial_still_finishes_its_curriculum(spec):
    curriculum = Curriculum(stage_steps=20, first_dims=1, first_points=None)
    trials = RateSearch(share=0.1).trials(spec.replace(objective=Plain(curriculum=curriculum)))
    assert {trial.train.steps for trial in trials.values()} == {21}


@pytest.mark.slow
def test_an_experiment_trains_at_the_rate_that_validates_best(spec, tmp_path, capsys):
    search = RateSearch(factor=10, most_rates=3, share=0.5, validation_prompts=64)
    fields = {"task": spec.task.replace(), "model": spec.model, "train": spec.train}
    experiment = Training(seeds=3, rate_search=search, test_prompts=16, **fields)
    launch(experiment, tmp_path / "runs", dry_run=True)
    plan = capsys.readouterr().out
    assert (plan.count("to tune"), plan.count("trying"), "PFLOP" in plan) == (3, 3, True)
    assert not (tmp_path / "runs").exists()

    launch(experiment, tmp_path, shard=(1, 2))
    assert "Other jobs have 3 models left" in capsys.readouterr().out
    report = Report(launch(experiment, tmp_path, shard=(0, 2)))
    trials = {
        icljax.load(folder).spec.train.learning_rate: read_scalars(folder)[-1]["validation_loss"]
        for folder in tmp_path.glob("models/*/seed1000")
    }
    best = min(trials, key=trials.get)
    assert sorted(trials) == [0.0003, 0.003, 0.03]
    assert list(report.to_frame("models")["learning_rate"]) == [best] * 3
    assert abs(report.to_frame("learning_rates")["fall_in_loss"][0]) < 1
    assert report.claims[0]["scope"] == "method"

    capsys.readouterr()
    launch(experiment, tmp_path, dry_run=True)
    assert capsys.readouterr().out.count("stored") == 3
    settings = vars(spec.train)
    model = icljax.train(spec.task, spec.model, rate_search=search, workdir=tmp_path, **settings)
    assert model.spec.train.learning_rate == best
