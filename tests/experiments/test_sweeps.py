import json

import jax
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.launching import launch, read_config
from icljax.launching.collection import jobs, leaves
from icljax.launching.config_file import shipped_configs
from icljax.launching.suite import SOURCES
from icljax.launching.sweeps import build_experiment
from icljax.learners import DiscreteBayes
from icljax.reporting import Report
from icljax.reporting.tables import read_table
from icljax.tasks import Linear, Pooled


def swept(**flags):
    flags = {path.replace("__", "."): text for path, text in flags.items()}
    return build_experiment(read_config("configs/train.py:smoke", flags))


def test_a_sweep_is_every_combination():
    parts = swept(sweep__task__dim="2,3", sweep__model__mixers="attention,mamba").parts
    assert list(parts)[1] == "task.dim = 2, model.mixers = mamba"
    got = [(p.task.dim, p.task.points, type(p.model.mixers[0]).__name__) for p in parts.values()]
    assert got == [(2, 5, "Attention"), (2, 5, "Mamba"), (3, 7, "Attention"), (3, 7, "Mamba")]


@pytest.mark.parametrize("text", ["mamba,(attention,mamba)", "[[mamba], [attention, mamba]]"])
def test_a_hybrid_is_one_value(text):
    parts = swept(sweep__model__mixers=text).parts.values()
    assert [len(part.model.mixers) for part in parts] == [1, 2]


def test_setting_a_swept_field_ends_its_sweep():
    config = read_config("configs/task_diversity.py", {"task.size": "7"})
    assert build_experiment(config).task.size == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"sweep__task__dmi": "2,3"}, "Did you mean 'dim'"),
        ({"sweep__task__dim": "2,0"}, "at task.dim = 0: task.dim: must be at least 1"),
        ({"sweep__task__dim": "2,2"}, "each value once"),
        ({"sweep__seeds": str(list(range(1, 1002)))}, "the limit is 1,000"),
    ],
)
def test_bad_sweeps_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        swept(**flags)


def test_the_rule_for_a_pool_is_bayes_formula():
    task = Pooled(base=Linear(dim=2, points=4, noise=0.5), size=5)
    rule, prompt = DiscreteBayes(task=task), jax.jit(task.sample)(jax.random.key(0)).prompt
    pool = np.asarray(jax.jit(rule.init)(jax.random.key(0)), float)
    x, y = np.asarray(prompt.x, float), np.asarray(prompt.y, float)
    likelihoods = np.exp(-((x[:3] @ pool.T - y[:3]) ** 2).sum(axis=0) / (2 * 0.5**2))
    want = np.average(pool @ x[3], weights=likelihoods)
    assert jax.jit(rule.prequential)(pool, prompt)[3, 0] == pytest.approx(want, abs=1e-5)


@pytest.mark.long
def test_a_job_array_ends_in_one_report(tmp_path):
    config = read_config("configs/task_diversity.py:smoke")
    folder = launch(config, tmp_path, shard=(1, 2))
    assert len(list(tmp_path.glob("models/*/seed0"))) == 1
    assert not folder.exists()

    report = Report(launch(config, tmp_path, shard=(0, 2)))
    assert [claim["id"].split()[0] for claim in report.claims] == [
        "follows_the_pool",
        "follows_ridge",
        "beats_the_pools_rule",
    ]
    errors = report.to_frame("summary").set_index(["task.size", "learner", "condition"])["mean"]
    assert errors[2, "discrete_bayes", "training tasks"] < errors[2, "ridge", "training tasks"]
    assert errors[2, "discrete_bayes", "new tasks"] > errors[2, "ridge", "new tasks"]
    assert all((folder / link).exists() for link in report.to_frame("settings")["report"])


def test_the_suite_and_the_listing_cover_every_config(tmp_path):
    assert set(SOURCES) == set(shipped_configs()) - {
        "all",
        "language_models",
    }  # That one downloads.
    assert all(
        f"\n  {name} " in icljax.listing()
        for name in (*shipped_configs(), "lorenz", "cnp", "smoke")
    )
    flags = {"configs": "m2icl,cross_domain,task_diversity"}
    suite = build_experiment(read_config("configs/all.py", flags)).prepared(tmp_path, True)
    assert {label.split(":")[0] for label, *_ in jobs(leaves(suite))} == {"m2icl", "task_diversity"}


@pytest.mark.slow
def test_the_suites_page_has_each_claim(tmp_path):
    folder = launch(read_config("configs/all.py:smoke", {"configs": "constructions"}), tmp_path)
    claims = json.loads((folder / "claims.json").read_text())
    assert [claim["verdict"] for claim in claims] == ["supported"] * 7
    assert claims[4]["effect"] > 1e-4
    assert (folder / "report.html").read_text().count("[constructions]") == 7
    assert len(list(tmp_path.glob("constructions-*/figures/tokens_*.png"))) == 5
    verdicts = {row["where"]: row["verdict"] for row in read_table(folder, "ledger")}
    assert (verdicts["Theorem 3.1"], verdicts["4.2"]) == ("supported", "not run")
