"""The real command line, in processes of its own."""

import json
import shutil
import signal
from pathlib import Path

import chex
import pytest

import icljax
from icljax.reporting.tables import read_table

TRAIN = (
    "--config=configs/train.py:smoke",
    "--config.task.dim=2",
    "--config.model.layers=2",
    "--config.train.steps=1500",
    "--config.train.checkpoint_every=500",
    "--config.train.learning_rate=0.02",
)

# Runs the command, and kills it just as its second checkpoint is about to get its final name.
KILLED_IN_A_SAVE = """
import os, signal, sys
def watch(event, args):
    if event == "os.rename" and str(args[1]).endswith("checkpoints/1000"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
from icljax.main import main
main()
"""


@pytest.fixture(scope="module")
def clean(command, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("clean")
    out, err = command(*TRAIN, f"--workdir={workdir}").finish()
    assert "the installed one is used" in err
    assert "100%" in err and "done in" in err
    assert out.endswith(f"Report: {next(workdir.glob('train-*/report.html'))}\n")
    return workdir


def assert_same_results(a, b):
    chex.assert_trees_all_equal(icljax.load(a).params, icljax.load(b).params)
    for name in ("*/results.csv", "*/claims.json", "*/figures/curves.pdf", "**/metrics.jsonl"):
        assert next(a.glob(name)).read_bytes() == next(b.glob(name)).read_bytes()


@pytest.mark.slow
def test_the_model_learns_in_context(clean):
    (folder,) = clean.glob("train-*")
    rows = read_table(folder, "results")
    error = {(row["learner"], int(row["n"])): float(row["mean"]) for row in rows}
    assert error["bayes", 4] < error["icl", 4] < 0.3 * error["icl", 0]
    assert json.loads((folder / "claims.json").read_text())[0]["verdict"] == "supported"


@pytest.mark.long
def test_stops_of_every_kind_end_in_the_same_results(command, clean, tmp_path):
    flags = (*TRAIN, f"--workdir={tmp_path}")
    command(*flags, python=("-c", KILLED_IN_A_SAVE)).finish(-signal.SIGKILL)
    assert list(tmp_path.glob("models/*/seed0/checkpoints/1000*tmp*"))

    process = command(*flags)
    process.wait_for(tmp_path, "models/*/seed0/checkpoints/1000")
    process.terminate()
    assert "Run the same command to resume" in process.finish(128 + signal.SIGTERM)[1]

    command(*flags).finish()
    assert_same_results(tmp_path, clean)


@pytest.mark.long
def test_two_commands_share_one_workdir(command, clean, tmp_path):
    for process in [command(*TRAIN, f"--workdir={tmp_path}") for _ in range(2)]:
        process.finish()
    assert_same_results(tmp_path, clean)
    assert len(json.loads(next(tmp_path.glob("**/provenance.json")).read_text())) == 1


@pytest.mark.long
def test_one_more_seed_trains_one_more_model(command, clean, tmp_path):
    flags = (*TRAIN, "--workdir", shutil.copytree(clean, tmp_path / "runs"), "--config.seeds", 2)
    plan = command(*flags, "--dry_run").finish()[0].splitlines()
    assert "stored" in plan[2]
    assert "to train" in plan[3]
    assert not list(tmp_path.glob("**/seed1"))

    out, err = command(*flags).finish()
    assert "seed 1" in err
    assert "seed 0" not in err
    assert "over 2 seeds" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--dryrun"], "Did you mean '--dry_run'")],
)
def test_bad_flags_get_one_line(command, flags, message):
    (line,) = command(*flags).finish(2)[1].splitlines()
    assert message in line


def test_a_clone_runs_from_its_own_source_and_configs(command, tmp_path):
    for folder in ("icljax", "configs"):
        shutil.copytree(Path(__file__).parents[1] / folder, tmp_path / folder)
    # Only the copy has this file, so an installed icljax cannot stand in for it.
    (tmp_path / "configs/mine.py").write_text("from icljax.configs.train import get_config\n")
    out, _ = command("--config=mine:smoke", "--dry_run", cwd=tmp_path).finish()
    assert "icl" in out
