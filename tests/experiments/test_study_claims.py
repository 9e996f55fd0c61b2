"""The claims of the regression experiments, on errors whose verdicts are known."""

import numpy as np
import pytest

from icljax import InputError
from icljax.core import build
from icljax.evaluation import Match, estimate
from icljax.evaluation.errors import Errors
from icljax.experiments import Experiment, read_config


def experiment(name, **overrides):
    return build(Experiment, read_config(f"configs/{name}.py", overrides))


def errors(scale=1.0, **levels):
    """Curves that fall from 1 to each level by n = 3, with a little noise."""
    rng, falling = np.random.default_rng(0), np.arange(11) >= 3
    levels = {"zero": 1, "mean": 0.9, "copy_last": 2} | levels
    curves = {name: np.where(falling, level, 1) for name, level in levels.items()}
    return Errors({n: scale * c * rng.uniform(0.99, 1.01, (3, 20, 11)) for n, c in curves.items()})


def verdicts(claims):
    return {claim.id: claim.verdict for claim in claims}


@pytest.mark.parametrize(
    ("values", "same", "apart"),
    [
        ([0.01, 0.011, 0.012], "supported", "contradicted"),
        ([-0.05, -0.051, -0.052], "contradicted", "supported"),
        ([-0.03, 0.0, 0.03], "inconclusive", "inconclusive"),
        ([0.0], "inconclusive", "inconclusive"),
    ],
)
def test_a_match_needs_its_whole_interval_on_one_side_of_the_margin(values, same, apart):
    match = Match("id", "", estimate(np.array([values]), "seeds"), 0.02)
    assert (match.verdict, match._replace(apart=True).verdict) == (same, apart)


@pytest.mark.long
def test_architecture_claims():
    def judged(hyena, mamba, fused=0.3):
        easy = errors(gpt2=0.02, gpt2_fused=0.02, hyena=hyena, mamba=0.03, hybrid=0.03)
        hard = {"gpt2": 0.3, "gpt2_fused": fused, "hyena": 0.3, "hybrid": 0.3}
        even = errors(mamba=0.3, **hard)
        test = {"linear": easy, "kernel": even, "dynamics": errors(mamba=mamba, **hard)}
        test["dynamics_independent"] = even
        return verdicts(experiment("architectures").claims(test, test))

    assert judged(hyena=0.025, mamba=0.1) == {
        "mamba_wins_on_dynamics": "supported",
        "mamba_gains_from_time": "supported",
        "hyena_catches_up": "supported",
        "fused_kernel_differs": "contradicted",
        "gaps_widen_on_harder_tasks": "supported",
    }
    assert judged(hyena=0.09, mamba=0.35, fused=0.5) == {
        "mamba_wins_on_dynamics": "contradicted",
        "mamba_gains_from_time": "contradicted",
        "hyena_catches_up": "contradicted",
        "fused_kernel_differs": "supported",
        "gaps_widen_on_harder_tasks": "contradicted",
    }
    # Hyena misses the linear bar, and Mamba does worse than the mean.
    assert judged(hyena=0.11, mamba=0.95) == {
        "mamba_wins_on_dynamics": "inconclusive",
        "mamba_gains_from_time": "inconclusive",
        "hyena_catches_up": "inconclusive",
        "fused_kernel_differs": "contradicted",
        "gaps_widen_on_harder_tasks": "inconclusive",
    }


def test_family_claims():
    def judged(smoothing, **levels):
        families = experiment("function_families")
        test = {
            case: errors(gpt2=levels.get(problem.name, 0.4), nearest_neighbours=smoothing)
            for case, problem in families.cases.items()
        }
        return verdicts(families.claims(test, test))

    as_published = judged(0.05, lorenz=0.6, tanh=0.1, polynomial=0.2)
    assert len(as_published) == 10 and set(as_published.values()) == {"supported"}
    otherwise = judged(0.2, lorenz=0.6, logistic=0.7, tanh=0.1, polynomial=0.5, kernel=1.1)
    assert otherwise == as_published | {
        "context_helps_kernel": "contradicted",
        "lorenz_is_hardest": "contradicted",
        "tanh_and_polynomial_are_easiest": "contradicted",
        "smoothing_solves_low_dimensions": "contradicted",
    }


@pytest.mark.slow
def test_claims_find_their_subjects_in_the_config():
    names = {"architectures[0].name": "mine", "problems[2].name": "orbits"}
    levels = {"mine": 0.3, "mine_fused": 0.3, "hyena": 0.3, "mamba": 0.1, "hybrid": 0.3}
    renamed = experiment("architectures", **names)
    test = dict.fromkeys(renamed.cases, errors(**levels))
    assert "mamba_wins_on_dynamics" not in verdicts(renamed.claims(test, test))
    told = renamed.replace(subjects={"transformer": "mine", "dynamics": "orbits"})
    assert verdicts(told.claims(test, test))["mamba_wins_on_dynamics"] == "supported"

    families = experiment("function_families", hardest="duffing", easiest="logistic")
    levels = {"duffing": 0.6, "logistic": 0.1}
    test = {
        case: errors(gpt2=levels.get(problem.name, 0.4), nearest_neighbours=0.5)
        for case, problem in families.cases.items()
    }
    found = verdicts(families.claims(test, test))
    assert found["duffing_is_hardest"] == found["logistic_are_easiest"] == "supported"


@pytest.mark.long
def test_shrinking_the_targets_helps_the_raw_error_only():
    shifts = experiment("shifts")
    plain, doubled = (
        errors(s, **dict.fromkeys(shifts.names, e)) for s, e in ((1, 0.05), (0.1, 0.2))
    )
    by_case = {case: {"no shift": plain} for case in shifts.cases}
    by_case["kernel"]["inputs × 2"] = doubled
    assert {claim.id: claim.verdict for claim in shifts.claims(by_case)} == {
        "doubling_helps_kernel_raw": "supported",
        "doubling_helps_kernel_relative": "contradicted",
    }


def test_curriculum_claims():
    def history(arrival):
        return [
            {s: 1.0 if s < arrival + 100 * i else 0.3 for s in range(100, 2000, 100)}
            for i in range(3)
        ]

    study = experiment("curriculum", **{"task.dim": "5", "task.points": "11"})
    held_out = {
        "no_curriculum": history(900),
        "dimension": history(400),
        "dimension_and_length": history(1200),
    }
    found = list(
        study.claims(
            errors(no_curriculum=0.02, dimension=0.025, dimension_and_length=0.08), held_out
        )
    )
    assert verdicts(found) == {
        "dimension_converges_sooner": "supported",
        "dimension_ends_the_same": "supported",
        "dimension_and_length_converges_sooner": "contradicted",
        "dimension_and_length_ends_the_same": "contradicted",
    }
    assert (found[0].effect.mean, found[2].effect.mean) == (500, -300)
    unlearned = errors(no_curriculum=0.98, dimension=0.98, dimension_and_length=0.98)
    assert set(verdicts(study.claims(unlearned, held_out)).values()) == {"inconclusive"}


def test_a_problem_overrides_only_the_settings_that_it_sets():
    study = experiment("architectures", **{"problems[1].steps": "7"})
    assert study.problems[1].training(study.train) == study.train.replace(steps=7)


@pytest.mark.parametrize("preset", ["small", pytest.param("paper", marks=pytest.mark.slow)])
def test_the_experiments_share_models_of_one_size(preset):
    def names(config, **fewer):
        study = build(Experiment, read_config(f"configs/{config}.py:{preset}"))
        kernel = [problem for problem in study.problems if problem.name == "kernel"]
        specs = study.replace(problems=kernel, **fewer).models().values()
        assert all(abs(spec.parameters / study.parameters - 1) <= 0.05 for spec in specs)
        return {spec.name for spec in specs}

    architectures = names("architectures")
    assert names("shifts") == architectures
    assert len(names("function_families", dims=1) & architectures) == 1


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("architectures", {"architectures[1].name": "gpt2"}, "'gpt2' is taken"),
        ("architectures", {"architectures[1].fused": "true"}, "no attention to fuse"),
        ("shifts", {"shifts": "({'kind': 'longer_context', 'times': 3},)"}, "too long"),
        ("architectures", {"problems[1].task.dim": "0"}, r"problems\[1\].task.dim: must"),
        ("architectures", {"architectures[3].layers": "1"}, "at least the 2 mixers"),
        ("shifts", {"problems[0].objective.curriculum.first_dims": "1"}, r"problems\[0\].steps"),
        ("architectures", {"subjects.mamba": "mamba2"}, "subjects.mamba: unknown name"),
        ("function_families", {"hardest": "kernel"}, "hardest: unknown dynamical system"),
        ("curriculum", {"task.dim": "3"}, "starts at the task's size"),
        ("curriculum", {"train.patience": "3"}, "train.patience"),
    ],
)
def test_bad_configs(name, overrides, message):
    with pytest.raises(InputError, match=message):
        experiment(name, **overrides)


def test_a_kernel_that_fails_costs_a_study_only_its_fused_model(monkeypatch):
    study = experiment("architectures")
    monkeypatch.setattr("icljax.experiments.architectures.study.pallas_runs", lambda *_: False)
    assert study.names == ["gpt2", "hyena", "mamba", "hybrid"]
    assert "its model is left out" in study.method()[-1]
    test = dict.fromkeys(study.cases, errors(**dict.fromkeys(study.names, 0.05)))
    assert len(list(study.claims(test, test))) == 4
