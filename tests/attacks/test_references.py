"""Margins are simulated: each record has its own difficulty, and training on it raises its margin."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from attacks.references.answers import References
from attacks.references.courses import reference_courses, rehearsal_course
from attacks.selection import RecordSet, select
from seepage.schemas.jobs import AttackChoice
from tests.support.in_memory import audit, record_set

SIDE = 1500
MEMBER = np.arange(2 * SIDE) < SIDE


def world(count, lift=1.5):
    random = np.random.default_rng(0)
    difficulty, labels = random.normal(2, 2, 2 * SIDE), random.integers(2, size=2 * SIDE)
    half = np.repeat(random.random((count, 2 * SIDE)) < 0.5, 2, axis=0)
    inside = (half ^ (np.arange(2 * count) % 2 == 1)[:, None])[:count]
    margins = difficulty + lift * inside + random.normal(size=inside.shape)
    observed = difficulty + lift * MEMBER + random.normal(size=2 * SIDE)
    return SimpleNamespace(difficulty=difficulty, labels=labels, inside=inside, margins=margins, observed=observed)


def run(found, attacks=("lira", "rmia"), **options):
    x = np.arange(2.0 * SIDE)[:, None]
    logits = np.column_stack([np.zeros(2 * SIDE), found.observed * (2 * found.labels - 1)])
    sets = [
        record_set(role, x[side], found.labels[side]) for role, side in (("member", MEMBER), ("non_member", ~MEMBER))
    ]
    references = References(found.margins[:, :, None], found.margins > 0, found.inside, [None])
    chosen = [AttackChoice(name=name, options=options) for name in attacks]
    return audit(
        lambda batch: logits[batch[:, 0].long()], sets, chosen, aids={"references": references}, has_features=False
    )


@pytest.mark.parametrize(("count", "shortfall"), [(3, 0.06), (16, 0.02), (64, 0.01)])
def test_online_lira_comes_near_the_attacker_who_knows_each_difficulty(count, shortfall):
    found = world(count)
    findings, _, _ = run(found)
    best = roc_auc_score(MEMBER, found.observed - found.difficulty)
    assert findings.results["lira"].auc.value > best - shortfall
    assert findings.results["rmia"].auc.value > roc_auc_score(MEMBER, found.observed) + 0.05
    assert (findings.verdict, findings.controls.references.alike) == ("fail", True)


def test_offline_lira_and_rmia_are_their_formulas():
    found = world(64)
    out = np.ma.array(found.margins, mask=found.inside)
    _, scores, _ = run(found, ["lira"], mode="offline")
    assert stats.pearsonr(scores["lira"], ((found.observed - out.mean(0)) / out.std(0, ddof=1)).data)[0] > 0.998
    p, others = special.expit(found.observed), special.expit(found.margins)
    assert run(found, ["rmia"], temperature=1)[1]["rmia"] == pytest.approx(np.log(p / others.mean(0)))
    mean_out = others.mean(0, where=~found.inside)
    offline = run(found, ["rmia"], temperature=1, mode="offline", a=0.2)[1]["rmia"]
    assert offline == pytest.approx(np.log(p / (0.6 * mean_out + 0.4)))


def test_a_model_that_leaks_nothing_passes_on_lira_alone():
    assert run(world(16, lift=0))[0].verdict == "pass"


@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (lambda found: found.margins.__isub__(found.difficulty), "references", "unlike the target"),
        (lambda found: found.margins.__setitem__(0, np.nan), "attack-broke", "diverged"),
        (lambda found: found.inside.__setitem__(slice(None), MEMBER), "attack-broke", "gives the answer away"),
    ],
)
def test_unsound_references_never_give_a_pass(spoil, code, words):
    found = world(16, lift=0)
    spoil(found)
    findings, _, _ = run(found)
    assert findings.verdict == "inconclusive"
    assert words in next(reason.message for reason in findings.reasons if reason.code == code)


def pool_of(members, non_members, subjects=None, order=slice(None)):
    prints = np.arange(members + non_members, dtype=np.uint64)
    sides = (("member", prints[:members][order]), ("non_member", prints[members:]))
    sets = [RecordSet(role, role, own, subjects=subjects and own // np.uint64(subjects)) for role, own in sides]
    return select(sets, limit=10_000, seed=0).pool


@pytest.mark.parametrize(("members", "non_members", "folds"), [(501, 500, 2), (900, 100, 2), (200, 600, 4)])
def test_each_group_of_references_shares_the_records_out_whatever_their_order(members, non_members, folds):
    pool, backwards = pool_of(members, non_members), pool_of(members, non_members, order=slice(None, None, -1))
    courses, again = (
        reference_courses(own, size=members, count=8, seed=0, as_updates=False) for own in (pool, backwards)
    )
    assert (np.sum([course.inside(pool) for course in courses], axis=0) == 8 // folds).all()
    assert len({course.first.tobytes() for course in courses}) == 8
    assert (pool.fingerprint[courses[5].first] == backwards.fingerprint[again[5].first]).all()


def test_a_subject_is_wholly_inside_or_outside():
    pool = pool_of(140, 210, subjects=7)
    rehearsal, graded = rehearsal_course(pool, size=100, added=20, seed=0)
    for course in [*reference_courses(pool, size=140, count=4, seed=0, as_updates=False), rehearsal]:
        assert course.inside(pool).sum() == len(course.first) + (0 if course.added is None else len(course.added))
    assert not np.isin(graded, rehearsal.first).any()
