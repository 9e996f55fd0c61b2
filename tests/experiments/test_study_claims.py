"""The claims of the regression experiments, on errors whose verdicts are known."""

import numpy as np
import pytest

from icljax import InputError
from icljax.core import build
from icljax.evaluation import Match, estimate
from icljax.evaluation.errors import TRIVIAL, Errors
from icljax.experiments import Experiment
from icljax.experiments.architectures.linear_claims import linear_claims
from icljax.experiments.architectures.study import Subjects
from icljax.launching import read_config
from icljax.launching.sweeps import build_experiment
from icljax.reporting import Findings


def experiment(name, preset="small", **overrides):
    return build(Experiment, read_config(f"configs/{name}.py:{preset}", overrides))


def errors(scale=1.0, points=11, **levels):
    """Curves that fall from 1 to each level by n = 3, with a little noise."""
    rng, falling = np.random.default_rng(0), np.arange(points) >= 3
    levels = {"zero": 1, "mean": 0.9, "copy_last": 2} | levels | {"gated_deltanet": 0.95}
    curves = {name: np.where(falling, level, 1) for name, level in levels.items()}
    shape = (3, 20, points)
    return Errors({n: scale * c * rng.uniform(0.99, 1.01, shape) for n, c in curves.items()})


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


def by_problem(hyena=0.025, mamba=0.1, fused=0.3, kernel=0.3):
    easy = errors(gpt2=0.02, gpt2_fused=0.02, hyena=hyena, mamba=0.03, hybrid=0.03, least_squares=0)
    hard = {"gpt2": 0.3, "gpt2_fused": fused, "hyena": 0.2, "hybrid": 0.3}
    return {
        "linear": easy,
        "kernel": errors(**hard | {"gpt2": kernel}, mamba=0.3, least_squares=0.5),
        "dynamics": errors(mamba=mamba, **hard),
        "dynamics_independent": errors(mamba=0.3, **hard),
    }


@pytest.fixture
def architectures(monkeypatch):
    """The verdicts of the study, as on a machine where the fused kernel trains."""
    for module in ("study", "ranking"):
        monkeypatch.setattr(f"icljax.experiments.architectures.{module}.pallas_runs", lambda: True)
    study = experiment("architectures")
    return lambda **levels: verdicts(study.claims(by_problem(**levels), by_problem(**levels)))


def test_architecture_claims(architectures):
    assert (
        architectures().items()
        >= {
            "mamba_wins_on_dynamics": "supported",
            "mamba_gains_from_time": "supported",
            "hyena_falls_between": "supported",
            "hyena_catches_up": "supported",
            "mamba_beats_zero": "supported",
            "mamba_catches_up": "supported",
            "mamba_is_near_least_squares": "contradicted",
            "mamba_beats_least_squares_on_kernel": "supported",
            "fused_kernel_differs": "contradicted",
            "linear_is_easiest": "supported",
            "gaps_widen_on_harder_tasks": "supported",
            "transformer_is_steadiest": "contradicted",
        }.items()
    )
    assert (
        architectures(hyena=0.09, mamba=0.35, fused=0.5, kernel=0.01).items()
        >= {
            "mamba_wins_on_dynamics": "contradicted",
            "mamba_gains_from_time": "contradicted",
            "hyena_falls_between": "contradicted",
            "hyena_catches_up": "contradicted",
            "fused_kernel_differs": "supported",
            "linear_is_easiest": "contradicted",
        }.items()
    )
    # Hyena misses the linear bar, and Mamba does worse than the mean.
    assert (
        architectures(hyena=0.11, mamba=0.95).items()
        >= {
            "mamba_wins_on_dynamics": "inconclusive",
            "mamba_gains_from_time": "inconclusive",
            "hyena_catches_up": "inconclusive",
            "fused_kernel_differs": "contradicted",
            "gaps_widen_on_harder_tasks": "inconclusive",
        }.items()
    )


def test_a_fused_model_with_the_baselines_weights_gets_no_verdict(monkeypatch):
    monkeypatch.setattr("icljax.experiments.architectures.study.pallas_runs", lambda *form: form)
    claims = {c.id: c for c in experiment("architectures").claims(by_problem(), by_problem())}
    assert claims["fused_kernel_differs"].verdict == "inconclusive"
    assert "share their weights" in claims["fused_kernel_differs"].statement


def test_the_shapes_of_the_linear_curves():
    def judged(steady, erratic):
        rng, smooth = np.random.default_rng(0), 0.5 ** np.arange(11)
        noisy = (smooth + 0.3 * (np.arange(11) % 2)) * rng.uniform(0, 2, (3, 200, 1))
        raw = {"zero": np.ones((3, 200, 11)), erratic: noisy}
        found = Errors(raw | {steady: smooth * rng.uniform(0.99, 1.01, (3, 200, 11))})
        tested = linear_claims(found, found, Subjects(), [steady, erratic], 0.02)
        return verdicts(claim for claim, _ in tested)

    shapes = ["hyena_starts_higher", "hyena_varies_more_early", "transformer_is_smoothest"]
    assert {judged("gpt2", "hyena")[id] for id in shapes} == {"supported"}
    assert {judged("hyena", "gpt2")[id] for id in shapes} == {"contradicted"}
    assert judged("hyena", "gpt2")["hyena_falls_consistently"] == "supported"
    assert judged("gpt2", "hyena")["hyena_falls_consistently"] == "contradicted"


def test_a_ladder_measures_the_fall_in_error_for_each_doubling():
    ladder = build_experiment(read_config("configs/architectures.py:medium"))
    studies = list(ladder.parts.values())
    assert studies[-1].parameters >= 16 * studies[0].parameters
    noise = np.random.default_rng(0).normal(0, 1e-4, (3, 4, 8))
    found = [
        Findings("", [], [], {}, [], {
            (name, case): 0.5 + slope * np.log2(study.parameters) + own
            for name, slope in {"gpt2": -0.01, "hyena": 0.02, "mamba": 0}.items()
            for case in study.cases
        })
        for study, own in zip(studies, noise, strict=True)
    ]  # fmt: skip
    claims = studies[0].claims_across(studies, found)
    assert [c.verdict for c in claims] == ["supported", "contradicted", "inconclusive"]
    assert [c.effect.mean for c in claims] == pytest.approx([0.01, -0.02, 0], abs=1e-4)
    assert not studies[0].claims_across([studies[0], studies[1].replace(margin=0.5)], found[:2])


def test_family_claims():
    families = experiment("function_families")

    def judged(**curves):
        """Each system has its errors with one example, with three, and with more."""
        test = {}
        for case, problem in families.cases.items():
            levels = np.repeat([1, *curves.get(problem.name, (0.8, 0.5, 0.4))], [1, 2, 1, 7])
            found = errors(gpt2=1)
            scale = 1 - 0.2 * (problem.task.dim == 1)
            test[case] = Errors(found.raw | {"gpt2": found.raw["gpt2"] * levels * scale})
        return verdicts(families.claims(test, test))

    easy = {"tanh": (0.5, 0.3, 0.1), "polynomial": (0.5, 0.3, 0.2)}
    as_published = judged(lorenz=(0.9, 0.8, 0.6), duffing=(0.8, 0.2, 0.4), **easy)
    assert [id for id, own in as_published.items() if own != "supported"] == [
        "kernel_spikes_above_zero"
    ]
    otherwise = judged(lorenz=(0.4, 0.1, 0.05), kernel=(1.05, 1.1, 1.1), **easy)
    assert {id for id in otherwise if otherwise[id] != as_published[id]} == {
        "context_helps_kernel",
        "kernel_beats_zero",
        "kernel_spikes_above_zero",
        "lorenz_starts_highest",
        "lorenz_converges_slowest",
        "lorenz_is_hardest",
        "tanh_and_polynomial_converge_fastest",
        "tanh_and_polynomial_are_easiest",
        "duffing_falls_sharpest",
        "logistic_and_van_der_pol_are_between",
    }


@pytest.mark.parametrize(
    ("bare", "verdict"),
    [
        ({"gpt2": 0.01, "nearest_neighbours": 0.01}, "supported"),
        # A task that is nearly constant has small errors, and is not thereby solved.
        ({"gpt2": 0.04, "nearest_neighbours": 0.07, "mean": 0.06}, "contradicted"),
    ],
)
def test_the_bare_kernel_is_compared_with_the_readout(bare, verdict):
    families = experiment("function_families", preset="medium")
    test = {
        case: errors(points=problem.task.points, **bare if "bare" in case else {"gpt2": 0.3})
        for case, problem in families.cases.items()
    }
    found = verdicts(families.claims(test, test))
    ids = ["smoothing_solves_bare_kernel", "bare_kernel_needs_no_training"]
    assert {found[id] for id in [*ids, "readout_is_harder", "readout_varies_more"]} == {verdict}


@pytest.mark.long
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


def test_shrinking_the_targets_helps_the_raw_error_only():
    shifts = experiment("shifts", **{"architectures[0].fused": "false"})
    plain, doubled = (
        errors(s, **dict.fromkeys(shifts.names, e)) for s, e in ((1, 0.05), (0.1, 0.2))
    )
    by_case = {case: {"no shift": plain} for case in shifts.cases}
    by_case["kernel"]["inputs × 2"] = doubled
    by_case["kernel"]["inputs × 2, renormalised"] = errors(**dict.fromkeys(shifts.names, 0.2))
    assert verdicts(shifts.claims(by_case)) == {
        "doubling_steadies_kernel": "contradicted",
        "doubling_helps_kernel_raw": "supported",
        "doubling_helps_kernel_relative": "contradicted",
        "doubling_helps_kernel_renormalised": "contradicted",
    }


def test_robustness_is_judged_against_the_reference_and_at_the_worst_shift():
    shifts = experiment(
        "shifts", preset="smoke", shifts="label_noise,scale_inputs,orthogonal_query"
    )
    shifts = shifts.replace(subjects={"linear": "dynamics"})
    rules = [own for own in shifts.cases["dynamics"].task.references if own not in TRIVIAL]

    def judged(noisy, doubled):
        levels = {"no shift": (0.1, 0.05), "label noise 0.25": (noisy, 0.25)}
        levels |= {"inputs × 2": (doubled, 0.05), "orthogonal query": (2, 1)}
        found = {k: errors(mamba=a, **dict.fromkeys(rules, b)) for k, (a, b) in levels.items()}
        own = verdicts(shifts.claims({"dynamics": found}))
        return own["mamba_withstands_label_noise_0.25"], own["mamba_survives_shifts_on_dynamics"]

    assert judged(noisy=0.3, doubled=1.2) == ("supported", "contradicted")
    assert judged(noisy=0.4, doubled=0.9) == ("contradicted", "supported")


def test_curriculum_claims():
    def history(arrival):
        return [
            {s: 1.0 if s < arrival + 100 * i else 0.3 for s in range(100, 2000, 100)}
            for i in range(3)
        ]

    sizes = {"task.dim": "5", "task.points": "11", "train.steps": "1900"}
    study = experiment("curriculum", better="dimension", worse="dimension_and_length", **sizes)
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
        "plain_training_stalls": "supported",
        "dimension_leads_when_limited": "inconclusive",
        "dimension_and_length_leads_when_limited": "inconclusive",
        "dimension_beats_dimension_and_length": "supported",
        "dimension_converges_sooner": "supported",
        "dimension_ends_the_same": "supported",
        "dimension_and_length_converges_sooner": "contradicted",
        "dimension_and_length_ends_the_same": "contradicted",
    }
    assert (found[1].effect.mean, found[4].effect.mean) == pytest.approx((500, -300))
    # Plain training that never learns is the best evidence for a curriculum.
    stuck = errors(no_curriculum=0.98, dimension=0.025, dimension_and_length=0.98)
    found = verdicts(study.claims(stuck, held_out | {"no_curriculum": history(5000)}))
    assert found["dimension_converges_sooner"] == "supported"
    assert found["dimension_leads_when_limited"] == "supported"
    assert found["dimension_and_length_converges_sooner"] == "inconclusive"
    unlearned = errors(no_curriculum=0.98, dimension=0.98, dimension_and_length=0.98)
    assert {claim.verdict for claim in list(study.claims(unlearned, held_out))[1:]} == {
        "inconclusive"
    }


def test_a_problem_overrides_only_the_settings_that_it_sets():
    study = experiment("architectures", **{"problems[1].steps": "7"})
    assert study.problems[1].training(study.train) == study.train.replace(steps=7)


@pytest.mark.parametrize(
    "preset",
    [pytest.param("small", marks=pytest.mark.slow), pytest.param("paper", marks=pytest.mark.long)],
)
def test_the_experiments_share_models_of_one_size(preset):
    def names(config, **fewer):
        study = build(Experiment, read_config(f"configs/{config}.py:{preset}"))
        kernel = [problem for problem in study.problems if problem.name == "kernel"]
        specs = study.replace(problems=kernel, **fewer).models().values()
        assert all(abs(spec.parameters / study.parameters - 1) <= 0.05 for spec in specs)
        return {spec.name for spec in specs}

    architectures = names("architectures")
    assert names("shifts") < architectures and len(architectures - names("shifts")) == 1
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
    assert study.names == ["gpt2", "hyena", "mamba", "hybrid", "gated_deltanet"]
    assert "Gated DeltaNet is beyond the paper" in study.method()[-2]
    assert "its model is left out" in study.method()[-1]
    test = dict.fromkeys(study.cases, errors(**dict.fromkeys(study.names, 0.05)))
    found = verdicts(study.claims(test, test))
    assert "mamba_wins_on_dynamics" in found and "fused_kernel_differs" not in found
