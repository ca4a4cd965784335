import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from attacks.grading.evaluate import evaluate
from attacks.grading.roc import Roc, Sizes, rate_bounds

# Few distinct values, so that most samples have ties.
sides = st.lists(st.integers(-4, 4) | st.floats(-3, 3), min_size=1, max_size=150)


def joined(members, non_members):
    return np.r_[members, non_members].astype(float), np.arange(len(members) + len(non_members)) < len(members)


def evaluated(members, non_members):
    scores, member = joined(members, non_members)
    units = np.arange(len(scores), dtype=np.uint64)
    return evaluate(Roc.of(scores, member), scores, member, units, units % 2 == 0)


@given(sides, sides, st.sampled_from([0.01, 0.1, 0.3]))
def test_figures_equal_scikit_learns_with_ties(members, non_members, rate):
    scores, member = joined(members, non_members)
    roc = Roc.of(scores, member)
    fpr, tpr, _ = roc_curve(member, scores, drop_intermediate=False)
    assert roc.auc().value == pytest.approx(roc_auc_score(member, scores), abs=1e-12)
    assert roc.tpr_at(rate).value == pytest.approx(tpr[fpr <= rate + 1e-12].max())
    assert roc.fpr_at(0.8).value == pytest.approx(fpr[tpr >= 0.8 - 1e-12].min())


@given(sides, sides)
def test_every_figure_is_finite_and_inside_its_bounds_or_null_with_a_reason(members, non_members):
    figures = evaluated(members, non_members).model_dump()
    json.dumps(figures, allow_nan=False)
    for name in ("auc", "accuracy", "tpr_at_10pct_fpr", "tpr_at_1pct_fpr", "fpr_at_80pct_tpr"):
        found = figures[name]
        assert found["reason"] or 0 <= found["low"] <= found["value"] + 1e-12 <= found["high"] + 2e-12 <= 1 + 1e-9


@pytest.mark.parametrize(("hits", "trials"), [(0, 20), (7, 20), (20, 20), (3, 5000)])
def test_rate_bounds_are_clopper_pearsons(hits, trials):
    exact = stats.binomtest(hits, trials).proportion_ci(0.9, "exact")
    assert rate_bounds(hits / trials, trials, 0.05)[1:] == pytest.approx(tuple(exact), abs=1e-9)


def test_a_constant_score_with_members_first_is_chance():
    found = evaluated([1] * 500, [1] * 500)
    assert (found.auc.value, found.accuracy.value, found.tpr_at_1pct_fpr.value) == (0.5, 0.5, 0)


def test_ten_exposed_members_among_ties():
    assert evaluated([5] * 10 + [0] * 90, [0] * 100).tpr_at_1pct_fpr.value == pytest.approx(0.1)


def test_a_rate_that_cannot_be_resolved_is_null_and_says_what_it_would_take():
    found = evaluated(range(200), range(200)).tpr_at_01pct_fpr
    assert found.value is None
    assert "1000" in found.reason


def test_the_upper_bound_sees_through_a_tie_at_the_top():
    # 20% of members and 2% of non-members share the top score: a coin flip gives TPR 0.1 at 1% FPR.
    found = evaluated([1] * 2000 + [0] * 8000, [1] * 200 + [0] * 9800).tpr_at_1pct_fpr
    assert found.value == 0
    assert found.high > 0.1


def test_a_handful_of_separated_records_proves_little():
    assert Roc.of(*joined([3, 4, 5], [1, 2])).auc().low < 0.5


@pytest.mark.parametrize(("members", "non_members"), [(400, 400), (50, 5000), (5000, 150)])
def test_bounds_cover_the_truth(members, non_members):
    random, shift = np.random.default_rng(0), 0.8
    truth = np.array([stats.norm.cdf(shift / 2**0.5), stats.norm.sf(stats.norm.isf(0.01) - shift)])
    rocs = [Roc.of(*joined(random.normal(shift, 1, members), random.normal(0, 1, non_members))) for _ in range(400)]
    bounds = np.array([[roc.auc(), roc.tpr_at(0.01)] for roc in rocs])
    assert (bounds[:, :, 1] > truth).mean(axis=0).max() < 0.075
    assert (bounds[:, :, 2] < truth).mean(axis=0).max() < 0.075


def test_copies_of_a_subject_do_not_narrow_the_interval():
    scores, member = joined(*np.random.default_rng(0).normal(size=(2, 150)))
    copied = np.repeat(np.arange(300, dtype=np.uint64), 10)
    sizes = Sizes.of(member[copied], copied)
    assert Roc.of(scores[copied], member[copied], sizes).auc() == pytest.approx(Roc.of(scores, member).auc())
