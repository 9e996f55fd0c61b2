"""The rules for verdicts, checked on simulated scores whose truth is known."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from icljax import InputError
from icljax.evaluation import Claim, Match, estimate, judge, no_worse, reaches
from icljax.evaluation.claims import holm, undecided
from icljax.evaluation.intervals import crossed_estimate
from icljax.reporting import verdicts

EXPERIMENTS = 2000
# A true rate of 5% would exceed this in one simulation of 1,000.
MOST = scipy.stats.binom.ppf(0.999, EXPERIMENTS, 0.05) / EXPERIMENTS


def claim(scores):
    return Claim("id", "A beats B.", estimate(scores, "prompts"))


def no_effect(rng, claims, seeds, units=16):
    """Each seed has its own luck, partly shared by the claims, and each unit heavy-tailed noise."""
    luck = rng.normal(size=(claims, seeds, 1)) + rng.normal(size=(seeds, 1))
    return luck + np.subtract(*rng.lognormal(size=(2, claims, seeds, units)))


@pytest.mark.parametrize(("claims", "seeds"), [(1, 3), (8, 3), (8, 5)])
def test_with_no_true_effect_at_most_5_percent_of_experiments_report_one(claims, seeds):
    rng, corrected, uncorrected = np.random.default_rng(0), [], []
    for _ in range(EXPERIMENTS):
        tested = list(map(claim, no_effect(rng, claims, seeds)))
        corrected.append(any(own.verdict != "inconclusive" for own in judge(tested)))
        uncorrected.append(any(own.verdict != "inconclusive" for own in tested))
    assert 0.02 < np.mean(corrected) <= (MOST if claims == 1 else 0.05)
    assert claims == 1 or np.mean(uncorrected) > 0.2


def test_a_gap_at_the_margin_is_rarely_called_a_match_or_a_difference():
    rng, wrong = np.random.default_rng(1), []
    for _ in range(EXPERIMENTS):
        gaps = 10 + no_effect(rng, 3, 4)
        tested = [Match("id", "", estimate(own, "prompts"), 10) for own in gaps]
        wrong.append(any(own.verdict != "inconclusive" for own in judge(tested)))
    assert 0.02 < np.mean(wrong) <= MOST


@pytest.mark.parametrize(("rule", "truth"), [(no_worse, -10), (reaches, 10)])
def test_an_effect_at_the_threshold_of_a_one_sided_claim_is_rarely_decided(rule, truth):
    rng, wrong = np.random.default_rng(4), []
    for _ in range(EXPERIMENTS):
        effects = truth + no_effect(rng, 3, 5)
        tested = [rule("id", "", estimate(effect, "prompts"), 10) for effect in effects]
        wrong.append(any(own.verdict != "inconclusive" for own in judge(tested)))
    assert 0.02 < np.mean(wrong) <= MOST


def test_main_and_exploratory_claims_are_each_wrong_in_at_most_5_percent_of_experiments():
    rng, wrong = np.random.default_rng(5), {True: [], False: []}
    for _ in range(EXPERIMENTS):
        tested = [claim(own)._replace(main=i < 5) for i, own in enumerate(no_effect(rng, 12, 5))]
        decided = {own.main for own in judge(tested) if own.verdict != "inconclusive"}
        for main, record in wrong.items():
            record.append(main in decided)
    assert 0.02 < np.mean(wrong[True]) <= MOST
    assert 0.01 < np.mean(wrong[False]) <= 0.05


@given(st.integers(0, 1000), st.lists(st.booleans(), min_size=1, max_size=9))
def test_exploring_costs_the_main_claims_nothing_and_naming_them_helps_no_other(seed, marks):
    tested = list(map(claim, 1 + no_effect(np.random.default_rng(seed), len(marks), 4)))
    found = judge([own._replace(main=main) for own, main in zip(tested, marks, strict=True)])
    assert [own.record()["main"] for own in found] == marks
    main_p = holm([own.claim.p_value for own in found if own.main])
    assert [own.corrected_p for own in found if own.main] == main_p
    for own, p in zip(found, holm([own.p_value for own in tested]), strict=True):
        assert own.main or own.corrected_p == p


@pytest.mark.parametrize(
    ("lead", "as_good", "large", "equal"),
    [
        (-3, "contradicted", "contradicted", "contradicted"),
        (0, "supported", "contradicted", "supported"),
        (1, "supported", "inconclusive", "inconclusive"),
        (3, "supported", "supported", "contradicted"),
    ],
)
def test_a_large_lead_is_no_worse_and_no_lead_misses_a_size(lead, as_good, large, equal):
    seeds = lead + np.array([-0.2, -0.1, 0.05, 0.1, 0.2])
    effect = estimate(seeds[:, None], "prompts")
    tested = [rule("id", "", effect, 1.0) for rule in (no_worse, reaches, Match)]
    assert [own.record()["verdict"] for own in tested] == [as_good, large, equal]
    wanted = [scipy.stats.ttest_1samp(seeds, border).pvalue for border in (-1, 1)]
    assert [own.p_value for own in tested[:2]] == pytest.approx(wanted)
    assert [own.record()["threshold"] for own in tested[:2]] == [-1, 1]


@pytest.mark.parametrize("rule", [no_worse, reaches])
@pytest.mark.parametrize("size", [0, -0.1, np.nan, np.inf])
def test_a_margin_or_a_size_must_be_positive(rule, size):
    with pytest.raises(InputError, match="above 0"):
        rule("id", "", estimate(np.ones((3, 2)), "prompts"), size)


def test_true_effects_are_still_found():
    rng = np.random.default_rng(2)
    found = [judge(list(map(claim, 8 + no_effect(rng, 8, 5)))) for _ in range(50)]
    assert np.mean([own.verdict == "supported" for each in found for own in each]) > 0.95


def test_units_that_all_seeds_share_widen_the_interval_enough():
    rng, crossed, naive = np.random.default_rng(3), [], []
    for _ in range(EXPERIMENTS):
        scores = rng.normal(size=4) + 0.3 * rng.normal(size=(3, 1)) + 0.3 * rng.normal(size=(3, 4))
        crossed.append(Claim("", "", crossed_estimate(scores, "domains")).verdict != "inconclusive")
        naive.append(claim(scores).verdict != "inconclusive")
    assert np.mean(crossed) <= 0.05 < 0.15 < np.mean(naive)


@given(st.integers(0, 1000), st.integers(2, 6), st.floats(-3, 3))
def test_p_values_match_scipy_and_one_claim_keeps_its_verdict(seed, seeds, shift):
    scores = np.random.default_rng(seed).normal(shift, 1, (seeds, 4))
    tests = [scipy.stats.ttest_1samp(scores.mean(axis=1), border).pvalue for border in (0, -1, 1)]
    above, match = claim(scores), Match("id", "", estimate(scores, "prompts"), 1.0)
    assert (above.p_value, match.p_value) == pytest.approx((tests[0], max(tests[1:])))
    assert [own.record()["verdict"] for own in (above, match)] == [above.verdict, match.verdict]


def test_holm_gives_the_textbook_values():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([]) == []


@pytest.mark.parametrize(
    ("seeds", "trained", "scope"),
    [
        (1, True, "these models"),
        (2, True, "these models"),
        (3, True, "method"),
        (1, False, "method"),
    ],
)
def test_a_verdict_on_a_method_needs_three_seeds_or_no_training(seeds, trained, scope):
    judged = judge([claim(np.random.default_rng(0).normal(size=(seeds, 9)))], trained=trained)
    record = judge(judged)[0].record()
    assert record["scope"] == scope
    assert ("says nothing of the method" in " ".join(verdicts.for_terminal([record]).split())) == (
        scope != "method"
    )
    del record["scope"], record["corrected_p"]  # As release 0.1.0 wrote it.
    assert verdicts.scope(record) == ("method" if seeds > 2 else "these models")


def test_a_claim_that_is_not_judged_still_counts_against_the_others():
    sure = claim(np.array([[0.8], [1.0], [1.4]]))
    found = judge([sure, undecided(sure, "nothing has learned")])
    assert found[0].corrected_p == pytest.approx(2 * sure.p_value)
    assert (found[1].verdict, found[1].record()["interval"]) == ("inconclusive", [None, None])


@pytest.mark.parametrize(("size", "family"), [(0.5, 1), (1.0, 5), (-2.0, 3)])
def test_the_seeds_needed_give_a_verdict_in_80_percent_of_experiments(size, family):
    pilot = claim(size + np.array([[-1.0], [0.0], [1.0]]))  # Its deviation is 1.
    seeds = judge([pilot] * family)[0].record()["seeds_needed"]

    def power(count):
        scores = np.random.default_rng(0).normal(size, 1, (40_000, count))
        return np.mean(scipy.stats.ttest_1samp(scores, 0, axis=1).pvalue < 0.05 / family)

    assert power(seeds - 1) < 0.805 and power(seeds) > 0.795


def test_only_an_interval_over_seeds_says_how_many_are_needed():
    spread = np.array([[-0.5], [0.5], [1.5]])
    assert "needs about 34 seeds" in verdicts.sentence(claim(spread).record())
    # Two one-sided tests at 2.5% need about ((1.96 + 1.28) / 0.5)² = 42 seeds, and 2 more for t.
    assert Match("id", "", estimate(spread - 0.5, "prompts"), 0.5).record()["seeds_needed"] == 44
    assert claim(spread + 1e4).record()["seeds_needed"] == 3
    for unknown in (claim(spread.T), claim(spread - 0.5), undecided(claim(spread), "of this")):
        assert unknown.record()["seeds_needed"] is None
