"""Short, seeded runs of benchmarks/verdicts.py."""

import pytest

from benchmarks.verdicts import PAST_A_LIMIT, shifted, simulate


def test_with_no_leak_nearly_all_pass_and_none_fail():
    verdicts = simulate(shifted(0.5), 2000, 2000, trials=100)
    assert verdicts["pass"] >= 90
    assert verdicts["fail"] == 0


def test_a_clear_leak_fails():
    assert simulate(shifted(0.65), 2000, 2000, trials=100)["fail"] >= 90


@pytest.mark.parametrize("leak", PAST_A_LIMIT)
@pytest.mark.parametrize("sizes", [(2000, 2000), (5000, 600), (600, 5000)])
def test_just_past_a_limit_few_pass(leak, sizes):
    # At a true rate of 5%, over 8 of 60 happens three times in a thousand.
    assert simulate(PAST_A_LIMIT[leak], *sizes, trials=60)["pass"] <= 8
