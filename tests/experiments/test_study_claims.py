"""The claims of the regression experiments, on errors whose verdicts are known."""

import numpy as np
import pytest
from pytest import approx

from icljax import InputError
from icljax.core import build
from icljax.evaluation import Match, Scores, Series, estimate
from icljax.evaluation.errors import TRIVIAL
from icljax.evaluation.errors import errors as relative
from icljax.experiments import Experiment
from icljax.launching import read_config
from icljax.launching.sweeps import build_experiment
from icljax.reporting import Findings, Table

NAMES = ("gpt2", "hyena", "mamba", "hybrid", "gated_deltanet")


def experiment(name, preset="small", **overrides):
    return build(Experiment, read_config(f"configs/{name}.py:{preset}", overrides))


def errors(scale=1.0, points=11, **levels):
    """Curves that fall from 1 to each level by n = 3, with a little noise."""
    rng, falling = np.random.default_rng(0), np.arange(points) >= 3
    levels = {"zero": 1, "mean": 0.9, "copy_last": 2} | levels | {"gated_deltanet": 0.95}
    curves = {name: np.where(falling, level, 1) for name, level in levels.items()}
    shape = (3, 20, points)
    return {n: scale * c * rng.uniform(0.99, 1.01, shape) for n, c in curves.items()}


def scores_of(by_case, trained=(), log=()):
    """The same errors on the test and the validation prompts, from the `trained` models."""
    series = {
        (name, case, metric): Series(values, range(values.shape[-1]))
        for case, curves in by_case.items()
        for name, values in curves.items()
        for metric in ("squared_error", "validation_squared_error")
    }
    models = [{"model": label, "seed": seed, "steps": 8} for label in trained for seed in range(3)]
    return Scores(series, (0, 1, 2), {"models": Table(models), "log": Table(list(log))})


def claims_of(study, by_case, fused=False):
    """With `fused`, as on a machine where the fused kernel trains."""
    trained = [*study.models(), *(f"gpt2_fused on {case}" for case in by_case if fused)]
    return study.claims_from(scores_of(by_case, dict.fromkeys(trained)))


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


def by_problem(hyena=0.021, mamba=0.1, fused=0.3, kernel=0.3):
    easy = errors(gpt2=0.02, gpt2_fused=0.02, hyena=hyena, mamba=0.03, hybrid=0.03, least_squares=0)
    hard = {"gpt2": 0.3, "gpt2_fused": fused, "hyena": 0.2, "hybrid": 0.3}
    return {
        "linear": easy,
        "kernel": errors(**hard | {"gpt2": kernel}, mamba=0.3, least_squares=0.5),
        "dynamics": errors(mamba=mamba, **hard),
        "dynamics_independent": errors(mamba=0.3, **hard),
    }


@pytest.fixture(scope="module")
def study():
    """Finding each model's width takes seconds, and these claims do not depend on it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("icljax.experiments.architectures.study.sized", lambda model, _: model)
        study = experiment("architectures")
        study.models()
    return study


@pytest.fixture
def architectures(study):
    return lambda **levels: verdicts(claims_of(study, by_problem(**levels), fused=True))


def test_architecture_claims(architectures):
    assert (
        architectures().items()
        >= {
            "mamba_wins_on_dynamics": "supported",
            "mamba_gains_from_time": "supported",
            "hyena_falls_between": "supported",
            "mamba_excels_on_dynamics": "supported",
            "hyena_catches_up": "supported",
            "mamba_beats_zero": "supported",
            "mamba_catches_up": "contradicted",
            "mamba_is_near_least_squares": "contradicted",
            "mamba_beats_least_squares_on_kernel": "supported",
            "fused_kernel_differs": "contradicted",
            "linear_is_easiest": "supported",
            "gaps_widen_on_harder_tasks": "supported",
            "transformer_is_steadiest": "contradicted",
            "transformer_is_robust": "contradicted",
        }.items()
    )
    # Mamba leads by 0.015, which is 5% of the transformer's error.
    assert (
        architectures(mamba=0.285).items()
        >= {
            "mamba_wins_on_dynamics": "supported",
            "mamba_excels_on_dynamics": "contradicted",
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
    # Hyena misses the linear threshold, and Mamba does worse than the mean.
    assert (
        architectures(hyena=0.11, mamba=0.95).items()
        >= {
            "mamba_wins_on_dynamics": "inconclusive",
            "mamba_gains_from_time": "inconclusive",
            "hyena_catches_up": "inconclusive",
            "fused_kernel_differs": "contradicted",
            "gaps_widen_on_harder_tasks": "supported",
            "transformer_is_robust": "contradicted",
        }.items()
    )
    found = architectures(mamba=0.3, hyena=0.02)
    assert found["transformer_is_robust"] == "contradicted"  # Hyena leads by 0.1 on hard tasks.


def test_a_ranking_needs_some_architecture_to_have_learned_each_task(study):
    def judged(linear):
        levels = dict.fromkeys(study.cases, errors(**dict.fromkeys(NAMES, 0.3) | {"mamba": 0.27}))
        levels["linear"] = errors(**dict.fromkeys(NAMES, linear))
        return {claim.id: claim for claim in claims_of(study, levels)}["transformer_is_robust"]

    assert (judged(0.05).verdict, judged(0.05).effect.mean) == ("supported", approx(-0.03, 0.05))
    assert "no architecture has learned linear" in judged(0.2).statement


def test_equal_architectures_show_no_gap_however_their_seeds_fall(study):
    """Picking each seed's best and worst on that seed's own models would always find one."""
    rng, gaps = np.random.default_rng(0), []
    for _ in range(60):
        levels = dict.fromkeys(study.cases, errors(**dict.fromkeys(NAMES, 0.05)))
        lucky = {name: rng.uniform(1, 7, (3, 1, 1)) for name in NAMES}
        levels["kernel"] = {k: v * lucky.get(k, 1) for k, v in levels["kernel"].items()}
        found = {claim.id: claim.effect.mean for claim in claims_of(study, levels)}
        gaps.append(found["gaps_widen_on_harder_tasks"])
    assert abs(np.mean(gaps)) < 3 * np.std(gaps) / np.sqrt(len(gaps))


@pytest.mark.parametrize(("noise", "verdict"), [(0.02, "supported"), (0.01, "contradicted")])
def test_the_jumps_of_a_curriculum_are_not_a_models_variation(study, noise, verdict):
    objective = {"kind": "plain", "curriculum": {"first_dims": 1, "stage_steps": 200}}
    staged = study.replace(problems=[study.problems[0].replace(objective=objective)])
    steps = np.arange(50, 4001, 50)
    zigzag, sizes = (-1.0) ** np.arange(len(steps)), {"gpt2": 0.01, "hyena": noise, "mamba": 0.01}
    log = [
        {"model": f"{name} on linear", "seed": seed, "step": step, "loss": loss}
        for name, size in sizes.items()
        for seed in range(3)
        for wiggle in [
            size * (1 + seed * len(name) / 100) + (steps <= 800) * 0.5 * (name == "gpt2")
        ]
        for step, loss in zip(steps, np.exp(wiggle * zigzag), strict=True)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("icljax.experiments.architectures.study.sized", lambda model, _: model)
        found = verdicts(staged.claims_from(scores_of({"linear": by_problem()["linear"]}, (), log)))
    assert found["hyena_varies_more_in_training"] == verdict


def test_a_fused_model_with_the_baselines_weights_gets_no_verdict(study):
    claims = {claim.id: claim for claim in claims_of(study, by_problem())}
    assert claims["fused_kernel_differs"].verdict == "inconclusive"
    assert "share their weights" in claims["fused_kernel_differs"].statement


def test_the_shapes_of_the_linear_curves(study):
    def judged(steady, erratic):
        rng, smooth = np.random.default_rng(0), 0.5 ** np.arange(11)
        noisy = (smooth + 0.3 * (np.arange(11) % 2)) * rng.uniform(0, 2, (3, 200, 1))
        raw = {"zero": np.ones((3, 200, 11)), erratic: noisy}
        raw[steady] = smooth * rng.uniform(0.99, 1.01, (3, 200, 11))
        found = relative(scores_of({"linear": raw}))
        return verdicts(claim for claim, _ in study._on_linear(found, found))

    shapes = ["hyena_starts_higher", "hyena_varies_more_early", "transformer_is_smoothest"]
    assert {judged("gpt2", "hyena")[id] for id in shapes} == {"supported"}
    assert {judged("hyena", "gpt2")[id] for id in shapes} == {"contradicted"}
    assert judged("hyena", "gpt2")["hyena_falls_consistently"] == "supported"
    assert judged("gpt2", "hyena")["hyena_falls_consistently"] == "contradicted"


def test_a_ladder_measures_the_exponent():
    ladder = build_experiment(read_config("configs/scaling.py:medium"))
    studies = list(ladder.parts.values())
    noise = np.random.default_rng(0).uniform(0.999, 1.001, (3, 4, 8))
    found = [
        Findings("", [], [], {}, [], {
            (name, case): 3 * study.parameters**power * luck
            for name, power in {"gpt2": -0.5, "hyena": 0.2, "mamba": 0}.items()
            for case in study.cases
        })
        for study, luck in zip(studies, noise, strict=True)
    ]  # fmt: skip
    claims = studies[0].marked_claims(studies[0].claims_across(studies, found))
    assert [c.verdict for c in claims] == ["supported", "contradicted", "inconclusive", "supported"]
    assert [c.effect.mean for c in claims] == pytest.approx([0.5, -0.2, 0, 0.1], abs=1e-3)
    assert [c.id for c in claims if c.main] == ["larger_is_better"]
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
            test[case] = found | {"gpt2": found["gpt2"] * levels * scale}
        return verdicts(families.claims_from(scores_of(test)))

    easy = {"tanh": (0.5, 0.3, 0.1), "polynomial": (0.5, 0.3, 0.2)}
    as_published = judged(lorenz=(0.9, 0.8, 0.6), duffing=(0.8, 0.2, 0.4), **easy)
    assert [id for id, own in as_published.items() if own != "supported"] == [
        "kernel_spikes_above_zero"
    ]
    otherwise = judged(
        lorenz=(0.4, 0.1, 0.05), kernel=(1.05, 1.1, 1.1), duffing=(0.8, 0.6, 0.4), **easy
    )
    assert {id for id in otherwise if otherwise[id] != as_published[id]} == {
        "context_helps_kernel",
        "kernel_beats_zero",
        "kernel_spikes_above_zero",
        "lorenz_starts_highest",
        "lorenz_converges_slowest",
        "lorenz_is_hardest",
        "tanh_and_polynomial_converge_fastest",
        "tanh_and_polynomial_are_easiest",
        "duffing_falls_sharply",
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
    found = verdicts(families.claims_from(scores_of(test)))
    assert found["readout_is_harder"] == found["readout_varies_more"] == verdict
    ids = ["smoothing_solves_bare_kernel", "model_solves_bare_kernel"]
    assert not {*ids} & {*found}  # At d = 10 no query has near neighbours.

    dense = experiment("bare_kernel")
    test = dict.fromkeys(dense.cases, errors(points=41, **bare))
    found = verdicts(dense.claims_from(scores_of(test)))
    assert {found[id] for id in ids} == {verdict}


@pytest.mark.long
def test_claims_find_their_subjects_in_the_config():
    names = {"architectures[0].name": "mine", "problems[2].name": "orbits"}
    levels = {"mine": 0.3, "mine_fused": 0.3, "hyena": 0.3, "mamba": 0.1, "hybrid": 0.3}
    renamed = experiment("architectures", **names)
    test = dict.fromkeys(renamed.cases, errors(**levels))
    assert "mamba_wins_on_dynamics" not in verdicts(claims_of(renamed, test))
    told = renamed.replace(subjects={"transformer": "mine", "dynamics": "orbits"})
    assert verdicts(claims_of(told, test))["mamba_wins_on_dynamics"] == "supported"

    families = experiment("function_families", hardest="duffing", easiest="logistic")
    levels = {"duffing": 0.6, "logistic": 0.1}
    test = {
        case: errors(gpt2=levels.get(problem.name, 0.4), nearest_neighbours=0.5)
        for case, problem in families.cases.items()
    }
    found = verdicts(families.claims_from(scores_of(test)))
    assert found["duffing_is_hardest"] == found["logistic_are_easiest"] == "supported"


def test_shrinking_the_targets_helps_the_raw_error_only():
    shifts = experiment("shifts", **{"architectures[0].fused": "false"})
    plain, doubled = (errors(s, **dict.fromkeys(NAMES, e)) for s, e in ((1, 0.05), (0.1, 0.2)))
    by_case = dict.fromkeys(shifts.cases, plain) | {"kernel, inputs × 2": doubled}
    by_case["kernel, inputs × 2, renormalised"] = errors(**dict.fromkeys(NAMES, 0.2))
    assert verdicts(shifts.claims_from(scores_of(by_case))) == {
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
        by_case = {f"dynamics, {k}".removesuffix(", no shift"): v for k, v in found.items()}
        got = verdicts(shifts.claims_from(scores_of(by_case)))
        return got["mamba_withstands_label_noise_0.25"], got["mamba_survives_shifts_on_dynamics"]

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

    def claims(held_out, **levels):
        log = [
            {"model": name, "seed": seed, "step": step, "validation_loss": loss}
            | {"loss": 4.0, "grad_norm": {"dimension": 3.0}.get(name, 2.0) + seed / 100 * len(name)}
            for name, seeds in held_out.items()
            for seed, losses in enumerate(seeds)
            for step, loss in losses.items()
        ]
        scores = scores_of({"linear, d = 5": errors(**levels)}, log=log)
        return list(study.claims_from(scores.select(metric="squared_error")))

    found = claims(held_out, no_curriculum=0.02, dimension=0.025, dimension_and_length=0.08)
    assert verdicts(found) == {
        "plain_training_stalls": "supported",
        "dimension_feeds_the_gradient": "supported",
        "dimension_and_length_feeds_the_gradient": "inconclusive",
        "dimension_leads_when_limited": "inconclusive",
        "dimension_and_length_leads_when_limited": "inconclusive",
        "dimension_beats_dimension_and_length": "supported",
        "dimension_converges_sooner": "supported",
        "dimension_ends_the_same": "supported",
        "dimension_and_length_converges_sooner": "contradicted",
        "dimension_and_length_ends_the_same": "contradicted",
    }
    assert (found[1].effect.mean, found[5].effect.mean) == pytest.approx((500, -300))
    # Plain training that never learns is the best evidence for a curriculum.
    stuck = {"no_curriculum": 0.98, "dimension": 0.025, "dimension_and_length": 0.98}
    found = verdicts(claims(held_out | {"no_curriculum": history(5000)}, **stuck))
    assert found["dimension_converges_sooner"] == "supported"
    assert found["dimension_leads_when_limited"] == "supported"
    assert found["dimension_and_length_converges_sooner"] == "inconclusive"
    unlearned = claims(held_out, **stuck | {"dimension": 0.98})[1:]
    assert {c.verdict for c in unlearned if "gradient" not in c.id} == {"inconclusive"}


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


def test_a_kernel_that_fails_costs_a_study_only_its_fused_model(study, monkeypatch):
    monkeypatch.setattr("icljax.experiments.architectures.study.pallas_runs", lambda *_: False)
    assert tuple(next(study.evaluations()).predictors)[:6] == (*NAMES, "least_squares")
    test = dict.fromkeys(study.cases, errors(**dict.fromkeys(NAMES, 0.05)))
    method = list(study.method(scores_of(test)))
    assert "Gated DeltaNet is beyond the paper" in method[-4]
    assert "its model is left out" in method[-3]
    found = verdicts(claims_of(study, test))
    assert "mamba_wins_on_dynamics" in found and "fused_kernel_differs" not in found
