"""A user's own experiment, and a sweep's comparison of its settings."""

import numpy as np
import pytest
import scipy.stats

import icljax
from icljax import InputError, node
from icljax.evaluation import Claim
from icljax.experiments import Comparison, NoWorse, Training
from icljax.launching import Suite, config_file, read_config
from icljax.launching.contrasts import differences
from icljax.launching.overrides import apply_overrides
from icljax.launching.sweeps import _cell, build_experiment
from icljax.reporting import Findings
from icljax.tasks import Linear, Prototype, ScaleFunction

TASK = Linear(dim=2, points=5)
FIELDS = {
    "task": TASK,
    "entries": [{"name": "lazy", "model": "zero"}, {"name": "ols", "model": "least_squares"}],
    "conditions": [{"name": "tripled", "shift": ScaleFunction(factor=3)}],
    "seeds": 3,
    "test_prompts": 64,
}


@pytest.mark.slow
def test_claims_are_paired_over_seeds_in_their_own_condition(tmp_path):
    claims = [
        {"winner": "ols", "loser": "lazy", "condition": "tripled", "n": 4},
        {"winner": "lazy", "loser": "bayes"},
        {"winner": "ols", "loser": "lazy", "n": 4, "margin": 9, "main": False},
        node(NoWorse, learner="ols", rival="bayes", n=4, margin=0.01),
    ]
    report = icljax.run(Comparison(claims=claims, **FIELDS), workdir=tmp_path)
    assert {claim["id"]: claim["verdict"] for claim in report.claims} == {
        "ols_beats_lazy_tripled_4": "supported",
        "lazy_beats_bayes": "contradicted",
        "ols_beats_lazy_4_9.0": "contradicted",
        "ols_no_worse_than_bayes_4_0.01": "supported",
    }
    assert [(claim["main"], claim["threshold"]) for claim in report.claims] == [
        (True, 0),
        (True, 0),
        (True, -0.01),
        (False, 9),
    ]
    # Least squares is exact with 4 examples, and predicting zero has a relative error of 1.
    assert report.claims[0]["effect"] == pytest.approx(1, abs=1e-4)
    assert {(c["interval_over"], c["count"]) for c in report.claims} == {("seeds", 3)}
    shifted = report.to_frame().query("condition == 'tripled'")
    assert "bayes" not in set(shifted.learner) and list(report.folder.glob("figures/curves.*"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"claims": [{"winner": "osl", "loser": "lazy"}]}, r"claims\[0\].winner.*'ols'"),
        ({"claims": [{"winner": "bayes", "loser": "ols", "condition": "tripled"}]}, "winner"),
        ({"claims": [{"winner": "ols", "loser": "lazy", "condition": "x"}]}, "unknown condition"),
        ({"claims": [{"winner": "ols", "loser": "lazy", "n": 5}]}, "below the task's 5"),
        ({"entries": [{"name": "a", "model": "zero"}] * 2}, "'a' is taken"),
        ({"conditions": [{"name": "wide", "task": Linear(dim=3)}]}, "under wide: lazy is for dim"),
        ({"claims": [{"kind": "no_worse", "learner": "ols", "rival": "x", "margin": 1}]}, "rival"),
        ({"claims": [{"kind": "no_worse", "learner": "ols", "rival": "lazy"}]}, "margin"),
        ({"main_claims": list("abcdef")}, "main_claims: names 6 claims, and the limit is 5"),
        (
            {"claims": [{"winner": "ols", "loser": "lazy"}], "main_claims": ["ols_beats_lzy"]},
            "main_claims: unknown claim .* Did you mean 'ols_beats_lazy'",
        ),
        ({"metric": "accuracy"}, "unknown metric"),
    ],
)
def test_a_mistake_is_refused_before_training(fields, message):
    with pytest.raises(InputError, match=message):
        Comparison(**FIELDS | fields)


@pytest.mark.slow
def test_a_sweep_compares_its_settings_on_the_same_prompts(tmp_path):
    entries = ({"name": "rule", "model": {"kind": "zero"}},)
    config = node(Comparison, task=node(Linear, dim=2, points=5), entries=entries, seeds=3)
    flags = {"sweep.entries[0].model.kind": ["zero", "least_squares"], "test_prompts": 64}
    (row,) = icljax.run(config, flags, workdir=tmp_path).to_frame("differences").itertuples()
    assert (row.value, row.against, row.comes_out) == ("least_squares", "zero", "lower")
    rules = [icljax.learners.LeastSquares(task=TASK), icljax.learners.Zero(task=TASK)]
    found = icljax.evaluate({"a": rules[:1] * 3, "b": rules[1:] * 3}, prompts=64, references=False)
    zero = found.scores["b"].mean(axis=1, keepdims=True)
    pair = ((found.scores[name] / zero).mean(axis=(1, 2)) for name in "ab")
    wanted = scipy.stats.ttest_rel(*pair).confidence_interval()
    assert (row.low, row.high) == pytest.approx(wanted, rel=1e-4)


def test_a_swept_number_stays_a_number_in_an_item_of_a_tuple():
    entries = [{"name": "a", "model": "icl", "steps": 5}]
    study = Comparison(task=TASK, entries=entries)
    assert _cell(study, "entries[0].steps", "5") == _cell(study, "entries.0.steps", "5") == 5
    assert _cell(study, "entries[0].model.kind", "icl") == "icl"


def test_a_users_claims_are_main_unless_the_config_names_others():
    claims = [Claim(id, "", None, main=id != "c") for id in "abc"]

    def main(named):
        experiment = Training(task=TASK, model="zero", main_claims=named)
        return [claim.id for claim in experiment.marked_claims(claims) if claim.main]

    assert (main(None), main(["c"]), main([])) == (["a", "b"], ["c"], [])


def test_only_settings_that_differ_in_one_field_are_paired():
    chosen = [{"a": str(a), "b": b} for a in range(7) for b in "xy"]
    noise = np.random.default_rng(0).normal(size=(3, 5))
    found = [Findings("", [], [], {}, [], {("m", ""): noise + int(c["a"])}) for c in chosen]
    rows = differences(chosen, found).rows
    assert [row["mean"] for row in rows] == pytest.approx([1] * 12 + [0] * 7)
    assert [row["comes_out"] for row in rows] == ["higher"] * 12 + ["the same"] * 7


def test_an_entry_overrides_only_the_settings_that_it_names():
    entries = [{"name": "a", "model": "icl", "learning_rate": 0.5}, {"name": "b", "model": "icl"}]
    models = Comparison(task=TASK, entries=entries, train={"steps": 7}).models()
    assert models["a"].train == models["b"].train.replace(learning_rate=0.5)
    assert models["a"].train.steps == 7


def test_flags_reach_conditions_and_claims():
    config = node(
        Comparison,
        task=node(Linear),
        entries=({"name": "lazy", "model": "zero"},),
        conditions=({"name": "more", "shift": node(ScaleFunction, factor=3)},),
        claims=({"winner": "lazy", "loser": "bayes"},),
    )
    apply_overrides(config, {"conditions[0].shift.factor": "5", "claims[0].n": "2"})
    built = build_experiment(config)
    assert (built.conditions[0].shift.factor, built.claims[0].n) == (5, 2)


def test_a_new_config_joins_the_suite_with_no_other_edit(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text('SOURCE = "A paper"\nraise SystemExit')
    configs = config_file.shipped_configs() | {"mine": tmp_path / "mine.py"}
    monkeypatch.setattr(config_file, "shipped_configs", lambda: configs)
    assert list(config_file.shipped_sources()) == [*Suite.configs, "mine"]


def test_a_flag_for_one_seed_reaches_the_experiments_of_the_suite(tmp_path):
    def seeds(**flags):
        suite = build_experiment(read_config("all:smoke", {"configs": "curriculum"} | flags))
        return suite.prepared(tmp_path, dry_run=True).parts["curriculum"].seeds

    assert (seeds(), seeds(seeds=1), seeds(seeds=3)) == (2, 1, 3)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ("cross_domain:smoke", {"maml.support_tasks": 5}),
        ("cross_domain:paper", {"pretrain.steps": 5}),
        ("m2icl:smoke", {"pretrain.steps": 5}),
        ("m2icl:smoke", {"sweep.pretrain.steps": [5, 6]}),
        ("m2icl:smoke", {"warm_start_rate": 0.5}),
        ("adapters:smoke", {"pretrain.steps": 5}),
        ("train:smoke", {"train.warmup": 0.5, "train.schedule": "constant"}),
        ("train:smoke", {"train.validate_every": 5}),
        ("train:smoke", {"train.steps": 5, "model.kind": "least_squares"}),
        ("tables:smoke", {"train.steps": 5, "pretrained": True}),
    ],
)
def test_a_flag_that_changes_nothing_is_refused(config, flags):
    field = next(iter(flags)).removeprefix("sweep.")
    with pytest.raises(InputError, match=f"^{field}: changes nothing"):
        build_experiment(read_config(config, flags))


def test_a_flag_need_only_matter_in_one_setting_of_a_sweep():
    assert build_experiment(
        read_config("m2icl:smoke", {"pretrain.steps": 5, "sweep.warm_start": [False, True]})
    )


@pytest.mark.parametrize("config", ["tables", "recall", "algorithms"])
def test_a_flag_for_the_steps_reaches_every_model(config):
    experiment = build_experiment(read_config(f"{config}:smoke", {"train.steps": 7}))
    assert {spec.train.steps for spec in experiment.models().values()} == {7}


def test_a_flag_beats_an_entrys_own_value_unless_that_is_a_flag_too():
    entries = tuple({"name": name, "model": "icl", "steps": 50, "batch_size": 3} for name in "ab")
    config = node(Comparison, task=node(Linear), entries=entries)
    apply_overrides(config, {"train.steps": "7", "entries[1].steps": "9"})
    trains = [spec.train for spec in build_experiment(config).models().values()]
    assert [(train.steps, train.batch_size) for train in trains] == [(7, 3), (9, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("task", [TASK, Prototype(dim=2, points=5)])
def test_a_model_that_has_not_learned_gets_no_verdict(task, tmp_path):
    entries = [{"name": "new", "model": {"kind": "icl", "width": 8, "heads": 1, "layers": 1}}]
    claims = [{"winner": task.references[0], "loser": "new"}]
    train = {"steps": 1, "batch_size": 2, "optimizer": "adam"}
    study = Comparison(task=task, entries=entries, claims=claims, train=train, test_prompts=64)
    (claim,) = icljax.run(study, workdir=tmp_path).claims
    assert claim["interval"] == [None, None] and "new has not learned" in claim["statement"]


@pytest.mark.slow
def test_a_sweep_says_whether_each_verdict_holds_at_every_setting(tmp_path):
    claims = [{"winner": "ols", "loser": "lazy", "n": 11}, {"winner": "lazy", "loser": "bayes"}]
    fields = FIELDS | {"task": node(Linear, dim=2, points=12), "conditions": None, "seeds": 5}
    config = icljax.sweep(node(Comparison, claims=claims, **fields), {"task.noise": [0.1, 5.0]})
    table = icljax.run(config, {"test_prompts": 2048}, workdir=tmp_path).to_frame("verdicts")
    # Least squares has error σ²d / (n − d − 1), which passes the zero predictor's d at σ² = 8.
    assert list(table.at_every_setting) == ["varies", "contradicted"]
    assert table["where"][0] == "supported at task.noise = 0.1; contradicted at task.noise = 5.0"


def test_a_budget_gives_trained_entries_the_same_size():
    rivals = [{"name": m, "model": {"kind": "icl", "mixers": [m]}} for m in ("attention", "mamba")]
    fields = FIELDS | {"entries": [*rivals, *FIELDS["entries"]]}
    own, equal = (Comparison(parameters=n, **fields).models().values() for n in (None, 30_000))
    assert not any(spec.parameters == pytest.approx(30_000, rel=0.05) for spec in own)
    assert [spec.parameters for spec in equal] == pytest.approx([30_000] * 2, rel=0.05)


def test_the_learning_threshold_holds_for_tables_with_missing_cells():
    task = icljax.tasks.TablePrior(points=24, dim=4, classes=0)
    model = {"kind": "tabular", "width": 4, "heads": 1, "rounds": 0, "layers": 0}
    *_, threshold = Comparison(task=task, entries=[{"name": "a", "model": model}]).evaluations()
    assert task.missing_cells and list(threshold.predictors)[1:] == ["zero", "mean", "copy_last"]
