"""The count of training's arithmetic, against one made by hand."""

import re

import pytest

import icljax
from icljax.launching import launch, read_config
from icljax.learners import InContext
from icljax.models import Attention
from icljax.tasks import Linear
from icljax.training import Curriculum, Plain, Train, forecast
from icljax.training.costs import training_operations

WIDTH, BATCH = 16, 4


def by_hand(layers, tokens):
    """Two for each weight and token, and for each term of q kᵀ and its product with v."""
    forward = layers * (2 * 4 * WIDTH**2 * tokens + 2 * 2 * WIDTH * tokens**2)
    return 3 * BATCH * forward  # The backward pass takes two products for each.


@pytest.mark.slow
@pytest.mark.parametrize("layers", [12, 24])
def test_the_count_follows_the_layers_and_the_buckets(layers):
    mixers = (Attention(normaliser="linear", mlp=False),)
    model = InContext(
        task=Linear(dim=2, points=9), width=WIDTH, heads=1, layers=layers, mixers=mixers
    )
    growing = Plain(curriculum=Curriculum(first_points=5, stage_steps=10, buckets=2))
    adam = Train(batch_size=BATCH, optimizer="adam")
    count = training_operations(model, growing, adam, 50)
    # The first and last dense layers, which `by_hand` leaves out, are under a percent.
    assert count == pytest.approx(20 * by_hand(layers, 7) + 30 * by_hand(layers, 9), rel=0.01)

    # Each of Muon's five iterations takes X Xᵀ, its square, and a product with X.
    muon = sum(5 * 2 * WIDTH**2 * (WIDTH + 2 * columns) for columns in (3 * WIDTH, WIDTH))
    more = training_operations(model, growing, adam.replace(optimizer="muon"), 50) - count
    assert more == 50 * layers * muon


@pytest.mark.slow
def test_a_report_has_the_count_and_a_panel_for_each_shift(tmp_path):
    flags = {"task.dim": 2, "train.steps": 2, "train.optimizer": "adam", "test_prompts": 64}
    flags |= {"count_operations": True, "shifts": ("label_noise",)}
    report = icljax.run("train:smoke", flags, workdir=tmp_path)
    assert "PFLOP" in (report.folder / "report.html").read_text()
    exact = report.to_frame().query("learner == 'least_squares' and n == 4")
    plain, noisy = exact["mean"]
    assert list(exact.condition) == ["linear", "label noise 0.25"]
    assert plain < 1e-6 < 0.005 < noisy


@pytest.mark.slow
def test_a_forecast_counts_the_products_of_a_step():
    mixers = (Attention(normaliser="linear", mlp=False),)
    model = InContext(task=Linear(dim=2, points=9), width=WIDTH, heads=1, layers=12, mixers=mixers)
    work = forecast.step_work(model, Plain(), Train(batch_size=BATCH, optimizer="adam"))
    assert work.products == pytest.approx(by_hand(12, 9), rel=0.01)


@pytest.mark.slow
def test_a_dry_run_forecasts_only_what_is_left(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(forecast, "_seconds_per_operation", lambda: (1e-3, 0.0))
    flags = {"task.dim": "2", "train.steps": "2", "train.optimizer": "adam", "test_prompts": "64"}

    def forecast_for(seeds):
        launch(read_config("train:smoke", flags | {"seeds": seeds}), tmp_path, dry_run=True)
        words = re.search(r"takes (\S+) PFLOP.* left is (.*) on this", capsys.readouterr().out)
        return float(words[1]), words[2]

    one, two = forecast_for("1"), forecast_for("2")
    assert two[0] == pytest.approx(2 * one[0], rel=0.01) and two[1] != one[1]
    launch(read_config("train:smoke", flags), tmp_path, quiet=True)
    assert forecast_for("1") == (one[0], "0 seconds")
    assert forecast_for("2") == (two[0], one[1])
