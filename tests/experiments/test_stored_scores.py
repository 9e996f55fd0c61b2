"""Verdicts and figures from stored scores, and seeds from another workdir."""

import shutil

import numpy as np
import pytest

import icljax
from icljax import InputError, node
from icljax.evaluation import Scores, Series
from icljax.experiments import Comparison, Entry
from icljax.launching import launch
from icljax.reporting import Table
from icljax.reporting.seed_files import joined
from icljax.tasks import Linear
from icljax.training import Train

MODEL = {"kind": "icl", "width": 8, "heads": 2, "layers": 1}


def config(**fields):
    usual = {
        "task": node(Linear, dim=2, points=5),
        "entries": (node(Entry, name="=1 é", model=MODEL),),
        "claims": ({"winner": "least_squares", "loser": "averaging", "n": 4},),
        "train": node(Train, steps=30, batch_size=8, optimizer="adam"),
        "seeds": 3,
        "test_prompts": 16,
    }
    return node(Comparison, **usual | fields)


@pytest.fixture(scope="module", autouse=True)
def without_figures():
    """Drawing takes most of the time of these runs. The table of a figure is still written."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(launch.__globals__, "render", lambda folder: None)
        yield


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("whole")
    report = icljax.run(config(), workdir=workdir)
    shutil.rmtree(workdir / "models")
    return report


def same(first, second):
    assert first.claims == second.claims
    for table in ("results", "summary"):
        assert first.to_frame(table).equals(second.to_frame(table))


def test_a_report_holds_the_scores_behind_its_tables(whole):
    scores = whole.scores
    assert scores.seeds == (0, 1, 2) and scores.of("=1 é").shape == (3, 16, 5)
    curve = whole.to_frame().query("learner == '=1 é'")["mean"]
    np.testing.assert_allclose(scores.of("=1 é").mean(axis=(0, 1)), curve, rtol=1e-5)
    array = scores.to_xarray().sel(predictor="=1 é", condition="no shift", metric="relative_error")
    np.testing.assert_allclose(array.mean(["seed", "unit"]), curve, rtol=1e-5)


def test_other_claims_are_judged_with_no_models(whole, tmp_path):
    same(icljax.run(config(), workdir=tmp_path, scores=whole.folder), whole)
    claims = ({"winner": "averaging", "loser": "least_squares", "n": 4, "margin": 50},)
    (claim,) = icljax.run(config(claims=claims), workdir=tmp_path, scores=whole.folder).claims
    assert claim["verdict"] == "contradicted"
    assert claim["effect"] == pytest.approx(-whole.claims[0]["effect"])
    assert not list(tmp_path.glob("models/*"))


def test_seeds_from_two_workdirs_give_the_report_of_one(whole, tmp_path):
    later = icljax.run(config(first_seed=1, seeds=2), workdir=tmp_path / "a")
    assert later.scores.seeds == (1, 2)
    report = icljax.run(config(), workdir=tmp_path / "b", scores=tmp_path / "a")
    assert [path.name for path in tmp_path.glob("b/models/*/seed*")] == ["seed0"]
    assert list(report.to_frame("models")["seed"]) == [0, 1, 2]
    np.testing.assert_allclose(report.scores.of("=1 é"), whole.scores.of("=1 é"), 1e-3, 1e-5)


def test_further_seeds_take_the_stored_rates_and_run_no_trials(tmp_path, capsys):
    tuned = {"rate_search": {"rates": 2, "most_rates": 2, "share": 0.5}}
    first = icljax.run(config(seeds=1, **tuned), workdir=tmp_path / "a")
    launch(config(seeds=2, **tuned), tmp_path / "b", dry_run=True, scores=[first.folder])
    plan = capsys.readouterr().out
    assert "to train" in plan and "trying" not in plan and not (tmp_path / "b").exists()
    both = icljax.run(config(seeds=2, **tuned), workdir=tmp_path / "b", scores=first.folder)
    assert [path.name for path in tmp_path.glob("b/models/*/seed*")] == ["seed1"]
    assert both.to_frame("models")["learning_rate"].nunique() == 1
    assert both.to_frame("rate_trials").equals(first.to_frame("rate_trials"))


def test_groups_of_prompts_keep_every_mean_and_its_interval_over_seeds(whole, tmp_path):
    report = icljax.run(config(group_size=4), workdir=tmp_path)
    means = whole.scores.of("=1 é").reshape(3, 4, 4, 5).mean(axis=2)
    np.testing.assert_allclose(report.scores.of("=1 é"), means, 1e-3, 1e-5)
    assert report.claims[0]["interval"] == pytest.approx(whole.claims[0]["interval"], rel=1e-4)
    with pytest.raises(InputError, match="group_size: must divide the 16 test prompts"):
        icljax.run(config(group_size=5), workdir=tmp_path)


def test_scores_of_another_setting_or_a_damaged_file_are_refused(whole, tmp_path):
    with pytest.raises(InputError, match="differ in test_prompts"):
        icljax.run(config(test_prompts=8), workdir=tmp_path, scores=whole.folder)
    with pytest.raises(InputError, match="differ in what training keeps or logs"):
        icljax.run(config(), {"train.keep": 10}, workdir=tmp_path, scores=whole.folder)
    with pytest.raises(InputError, match="holds no seed"):
        icljax.run(config(), workdir=tmp_path, scores=tmp_path / "nothing")
    file = shutil.copytree(whole.folder, tmp_path / "copy") / "scores" / "seed1.npz"
    for damaged in (file.read_bytes()[:-99], b"", b"text"):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match=r"cannot read .*seed1\.npz"):
            icljax.run(config(), workdir=tmp_path, scores=tmp_path / "copy")
    assert not list(tmp_path.glob("models/*"))


def test_seeds_that_trained_at_other_rates_are_not_joined():
    def seed(number, name):
        row = {"model": "icl", "seed": number, "folder": f"models/{name}/seed{number}"}
        series = {("icl", "", "error"): Series(np.full((1, 2, 1), number), [0])}
        return Scores(series, (number,), {"models": Table([row])})

    assert joined([seed(4, "a"), seed(3, "a")]).of("icl")[:, 0, 0].tolist() == [3, 4]
    with pytest.raises(InputError, match="seeds 3 and 4 trained other models"):
        joined([seed(3, "a"), seed(4, "b")])
    with pytest.raises(InputError, match="were scored in other ways"):
        joined([seed(3, "a"), seed(4, "a").select("twin")])


def test_the_seeds_of_tuning_are_never_scored():
    with pytest.raises(InputError, match="first_seed: seeds from 1000 on are for tuning"):
        icljax.run(config(first_seed=998))


STUDY = """
import icljax
from icljax.evaluation import Prompts, positive
from icljax.experiments import Evaluation, Study
from icljax.reporting import Plot, lines

class Mine(Study):
    task: icljax.Task = icljax.tasks.Linear(dim={dim}, points=3)

    def models(self):
        return {{}}

    def evaluations(self):
        prompts = Prompts(task=self.task.replace(noise={noise}), count=4)
        yield Evaluation("all", prompts, {{"one": {predictor}}})

    def claims_from(self, scores):
        yield positive("errs", "It errs.", {effect})

    def figures(self, scores):
        yield Plot("curves", "", lines([{line}]), "error", {table})

def get_config():
    return icljax.node(Mine, seeds=2)
"""
USUAL = {"dim": 2, "noise": 0.0, "effect": "scores.last('one')", "line": "'one'"}
USUAL |= {"predictor": "lambda x, y, queries: queries[:, 0]", "table": "'results'"}


@pytest.fixture
def run_mine(tmp_path, own_registry, monkeypatch):
    monkeypatch.setattr("jax.clear_caches", lambda: None)  # Nothing that is compiled is edited.

    def run(file="mine.py", scores=(), **edits):
        (tmp_path / file).write_text(STUDY.format(**USUAL | edits))
        return icljax.run(tmp_path / file, workdir=tmp_path / "runs", scores=scores)

    return run


def test_a_users_study_may_change_its_claims_but_not_what_it_measures(run_mine):
    first = run_mine()
    again = run_mine("copy.py", first.folder / "scores", effect="-scores.last('one')")
    assert again.claims[0]["effect"] == -first.claims[0]["effect"]
    for edit in ({"noise": 2.0}, {"dim": 3}):
        with pytest.raises(InputError, match="differ in your code"):
            run_mine(scores=first.folder, **edit)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"predictor": "'ICL'"}, "evaluations: unknown model 'ICL'"),
        ({"effect": "scores.last('one').mean(0)"}, "'errs' has an effect for 4 seeds, and there"),
        ({"effect": "scores.of('one')"}, r"'errs' has an effect of shape \[2, 4, 3\]"),
        ({"line": "'One'"}, "figure 'curves': unknown learner 'One'"),
        ({"table": "'probes'"}, "figure 'curves': unknown table 'probes'"),
    ],
)
def test_a_mistake_in_a_users_study_is_named(run_mine, mistake, message):
    with pytest.raises(InputError, match=message):
        run_mine(**mistake)


def test_an_entry_named_as_a_trivial_rule_is_itself_checked_for_learning():
    study = Comparison(task=Linear(), entries=[{"name": "mean", "model": MODEL}])
    assert "mean" in list(study.evaluations())[-1].predictors.values()
