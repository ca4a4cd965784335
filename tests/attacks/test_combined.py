from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from attacks.catalogue import Scores, catalogue
from seepage.errors import InputError
from seepage.schemas.policies import Policy
from tests.support.in_memory import audit, record_set

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(6000, 2)), RANDOM.integers(2, size=6000)
SETS = [record_set("member", X[:3000], Y[:3000]), record_set("non_member", X[3000:], Y[3000:])]


@pytest.fixture
def combine(monkeypatch):
    """Three attacks become normal scores, whose members' means are `leads`. The last needs more access."""

    def run(leads, policy=None, seed=0):
        random, names = np.random.default_rng(seed), ["loss", "entropy", "confidence"]
        for name, lead in zip(names, leads, strict=True):
            scores = Scores(random.normal(size=6000) + lead * (np.arange(6000) < 3000))
            access = "labels" if name != "confidence" else "scores"
            monkeypatch.setitem(
                catalogue(), name, replace(catalogue()[name], access=access, run=lambda *_, s=scores: s)
            )
        return audit(np.asarray, SETS, ["combined", *names], policy, has_features=False)[0]

    return run


def test_independent_evidence_adds_up_as_the_likelihood_ratio_does(combine):
    results = combine([1, 1, 1]).results
    assert results["combined"].auc.value == pytest.approx(stats.norm.cdf((3 / 2) ** 0.5), abs=0.015)
    assert results["combined"].tpr_at_1pct_fpr.value > 2 * results["loss"].tpr_at_1pct_fpr.value


def test_noise_is_not_fitted(combine):
    auc = combine([0, 0, 0]).results["combined"].auc
    assert (auc.value, auc.high < 0.55) == (0.5, True)


def test_it_overstates_no_faint_leak(combine):
    best = stats.norm.cdf(0.2 / 2**0.5)
    found = [combine([0.2, 0, 0], seed=seed).results["combined"].auc for seed in range(4)]
    assert all(auc.value > 0.5 and auc.low < best for auc in found)


def test_it_leaves_out_an_attack_that_the_policy_does_not_count(combine):
    result = combine([0.3, 0, 3], Policy(access="labels")).results["combined"]
    assert (result.access, result.details["attacks"]) == ("labels", ["loss", "entropy"])
    assert result.auc.value < 0.61


def test_it_does_not_turn_swapped_sets_into_a_leak(combine):
    findings = combine([-1, -1, -1])
    assert (findings.verdict, "combined" in findings.results) == ("inconclusive", False)


def test_it_needs_two_others():
    with pytest.raises(InputError, match="two other attacks"):
        audit(np.asarray, SETS, ["loss", "combined"])
