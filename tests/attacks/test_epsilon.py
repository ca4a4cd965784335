import numpy as np
import pytest
from scipy import special, stats

from attacks.grading.epsilon import Canaries, from_precision, one_run
from seepage.schemas.policies import Policy
from tests.support.in_memory import audit, record_set


@pytest.mark.parametrize(("correct", "bound"), [(227, 0.0600), (234, 0.1307), (244, 0.2328), (251, 0.3053), (200, 0)])
def test_the_bound_from_precision_gives_the_papers_values(correct, bound):
    assert from_precision(correct, 400) == pytest.approx(bound, abs=5e-5)


@pytest.mark.parametrize(
    ("correct", "guesses", "canaries", "delta"),
    [
        (75, 100, 100, 0),
        (75, 100, 1000, 1e-4),
        (100, 100, 5000, 1e-5),
        (1439, 1510, 100_000, 1e-5),
        (9000, 12_000, 12_000, 1e-5),
    ],
)
def test_the_one_run_bound_is_where_its_p_value_reaches_the_error_rate(correct, guesses, canaries, delta):
    def p_value(epsilon):
        right, shortfalls = stats.binom(guesses, special.expit(epsilon)), np.arange(1, correct + 1)
        worst = ((right.cdf(correct - 1) - right.cdf(correct - shortfalls - 1)) / shortfalls).max()
        return right.sf(correct - 1) + 2 * canaries * delta * worst

    bound = one_run(correct, guesses, canaries, delta, 0.05)
    assert p_value(bound - 1e-3) < 0.05 < p_value(bound + 0.03)


def test_randomised_response_is_seldom_refuted_and_nearly_reached():
    random, member = np.random.default_rng(0), np.arange(4000) < 2000
    told = (member ^ (random.random(4000) > special.expit(1)) for _ in range(100))
    bounds = np.array(
        [Canaries.of(answers + random.random(4000) / 2, np.arange(4000)).one_run(0, 0.05) for answers in told]
    )
    assert (bounds > 1).mean() <= 0.05
    assert np.median(bounds) > 0.85


def verdict(epsilon, shift=0.0):
    """A model whose margin is a little higher on its members: within the usual limits, but not private."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(12_000, 3)), random.integers(2, size=12_000)
    x[:, 0], x[:6000, 2] = 2 * y - 1, x[:6000, 2] + shift
    margins = {row.tobytes(): 2 + random.normal() + 0.2 * (index < 6000) for index, row in enumerate(x)}

    def model(batch):
        return [[0, margins[row.tobytes()] * row[0]] for row in batch.numpy()]

    sets = [record_set("member", x[:6000], y[:6000]), record_set("non_member", x[6000:], y[6000:])]
    return audit(model, sets, ["loss", "quantile"], Policy(epsilon=epsilon))[0]


def test_a_refuted_claim_fails_a_model_that_is_within_the_other_limits():
    modest, bold = verdict(1), verdict(0.05)
    assert (modest.verdict, bold.verdict, bold.reasons[0].code) == ("pass", "fail", "epsilon")
    assert 0.05 < bold.epsilon.lower_bound <= bold.results["loss"].epsilon.one_run
    assert bold.results["quantile"].epsilon is None


def test_a_claim_is_not_refuted_by_sets_that_differ_by_themselves():
    findings = verdict(0.05, shift=0.17)
    assert (findings.verdict, findings.epsilon.contradicted) == ("inconclusive", True)
    assert "does not hold here" in findings.epsilon.assumptions
