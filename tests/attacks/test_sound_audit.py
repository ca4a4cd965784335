"""Inputs that fool audit tools. Here a record's first features are the logits that the model gives it."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from attacks.catalogue import catalogue
from attacks.selection import RecordSet, select
from seepage.errors import InputError
from seepage.schemas.policies import Policy
from tests.support.in_memory import audit, record_set


def population(count, seed, positives=0.5):
    random = np.random.default_rng(seed)
    y = (random.random(count) < positives).astype(int)
    return random.normal(size=(count, 6)) + (2 * y[:, None] - 1) * [1, 0, 0, 0, 0, 0], y


def model(memorised=(), boost=0.0):
    """A sound classifier that is surer, by `boost`, of the records that it memorised."""
    known = {row.tobytes(): 2 * label - 1 for x, y in memorised for row, label in zip(x, y, strict=True)}

    def logits(batch):
        x = batch.numpy()
        return np.c_[np.zeros(len(x)), 2 * x[:, 0] + boost * np.array([known.get(row.tobytes(), 0) for row in x])]

    return logits


def sets(members, non_members, **more):
    return [record_set("member", *members, **more), record_set("non_member", *non_members)]


def codes(findings):
    return {reason.code for reason in findings.reasons}


MEMBERS, OTHERS = population(2000, 1), population(2000, 2)


def test_models_trained_on_other_records_pass():
    verdicts = []
    for seed in range(6):
        x, y = make_classification(5000, 20, n_informative=8, n_classes=3, random_state=seed)
        fitted = LogisticRegression().fit(x[4000:], y[4000:])
        audited = sets((x[:2000], y[:2000]), (x[2000:4000], y[2000:4000]))
        verdicts.append(audit(fitted.decision_function, audited, seed=seed)[0].verdict)
    assert verdicts == ["pass"] * 6


def test_a_memorising_model_fails():
    findings = audit(model([MEMBERS], 2), sets(MEMBERS, OTHERS))[0]
    assert (findings.verdict, findings.summaries["outputs"].strongest_attack) == ("fail", "quantile")


def test_two_sources_and_an_innocent_model_are_inconclusive_and_name_the_shift():
    x, y = MEMBERS
    easier = x + (2 * y[:, None] - 1) * [1.5, 0, 0, 0, 0, 0]
    findings = audit(model(), sets((easier, y), OTHERS))[0]
    assert findings.results["loss"].auc.low > 0.7
    assert findings.verdict == "inconclusive"
    assert "shift" in codes(findings)


def test_a_leak_that_beats_the_blind_baseline_fails_despite_a_shift():
    members = (MEMBERS[0] + [0, 0.6, 0, 0, 0, 0], MEMBERS[1])
    findings = audit(model([members], 6), sets(members, OTHERS))[0]
    assert findings.controls.blind[0].shifted
    assert findings.verdict == "fail"


def test_easier_non_members_never_let_a_leaky_model_pass():
    x, y = OTHERS
    easier = x + (2 * y[:, None] - 1) * [0.5, 0, 0, 0, 0, 0]
    assert audit(model([MEMBERS], 1), sets(MEMBERS, (easier, y)))[0].verdict != "pass"


def test_swapped_sets_do_not_pass():
    findings = audit(model([OTHERS], 1), sets(MEMBERS, OTHERS))[0]
    assert findings.verdict == "inconclusive"
    assert "inverted-auc" in codes(findings)


def test_an_exposed_rare_class_fails_by_name():
    x, y = population(2000, 1, 0.01)
    findings = audit(model([(x[y == 1], y[y == 1])], 30), sets((x, y), population(2000, 2, 0.01)))[0]
    assert findings.verdict == "fail"
    assert findings.results["loss"].auc.value < 0.55
    assert "class '1'" in findings.reasons[0].message


def test_three_percent_exposed_fails_at_the_lowest_rate():
    x, y = MEMBERS
    findings = audit(model([(x[:60], y[:60])], 30), sets(MEMBERS, population(20_000, 2)), ["loss"])[0]
    assert findings.verdict == "fail"
    assert "0.1% FPR" in findings.reasons[0].message


@pytest.mark.parametrize("sizes", [(50, 20_000), (20_000, 50)])
def test_lopsided_sets_get_balanced_figures_and_no_pass(sizes):
    findings = audit(model(), sets(population(sizes[0], 1), population(sizes[1], 2)))[0]
    loss = findings.results["loss"]
    assert loss.accuracy.low < 0.5 < loss.accuracy.high < 0.75
    assert loss.auc.high - loss.auc.low > 0.12
    assert findings.verdict == "inconclusive"
    assert any("would settle it" in reason.remedy for reason in findings.reasons)


def test_near_identical_records_of_a_patient_count_once_and_fake_no_shift():
    random, audited = np.random.default_rng(0), []
    for seed, role in enumerate(("member", "non_member")):
        x, y = population(150, seed)
        patients = np.arange(1500, dtype=np.uint64) // 10 + 1000 * seed
        audited.append(
            record_set(role, x.repeat(10, 0) + random.normal(0, 0.01, (1500, 6)), y.repeat(10), subjects=patients)
        )
    findings = audit(model(), audited)[0]
    assert not findings.controls.blind[0].shifted
    assert findings.results["loss"].auc.high - findings.results["loss"].auc.low > 0.1


def test_a_client_with_only_the_easy_class_is_no_false_alarm():
    def lopsided(batch):
        return model()(batch) + np.array([0, 2])

    clients = np.where((MEMBERS[1] == 1) & (np.arange(2000) % 2 == 0), "easy", "").astype(object)
    assert audit(lopsided, sets(MEMBERS, OTHERS, groups=clients))[0].verdict == "pass"


def test_a_client_with_easier_records_is_no_false_alarm():
    x, y = MEMBERS
    clients = np.where(x[:, 0] * (2 * y - 1) > 1.5, "easy", "hard").astype(object)
    findings = audit(model(), sets(MEMBERS, OTHERS, groups=clients))[0]
    assert (findings.verdict, codes(findings)) == ("inconclusive", {"confounded"})


def test_records_on_both_sides_are_counted_and_left_out():
    overlapping = tuple(np.concatenate([theirs, ours[:30]]) for theirs, ours in zip(OTHERS, MEMBERS, strict=True))
    findings = audit(model(), sets(MEMBERS, overlapping), ["loss"])[0]
    assert [part.in_both_sets for part in findings.controls.left_out] == [30, 30]
    assert (findings.results["loss"].members, findings.results["loss"].non_members) == (1970, 2000)


def test_subjects_on_both_sides_leave_nothing_to_compare():
    subjects = np.arange(2000, dtype=np.uint64) % 50
    both = [record_set(role, *data, subjects=subjects) for role, data in (("member", MEMBERS), ("non_member", OTHERS))]
    with pytest.raises(InputError, match="split by subject"):
        audit(model(), both)


@pytest.mark.parametrize(
    ("fed_wrongly", "cause"),
    [(lambda batch: batch[:, 2:4].numpy(), "fed wrongly"), (lambda batch: model()(batch)[:, ::-1], "another order")],
)
def test_a_model_that_misses_its_own_members_is_inconclusive(fed_wrongly, cause):
    findings = audit(fed_wrongly, sets(MEMBERS, OTHERS))[0]
    assert findings.verdict == "inconclusive"
    assert cause in findings.reasons[0].message


def test_a_model_that_never_predicts_its_rare_class_is_not_taken_for_wrongly_fed():
    def calibrated(batch):
        return model()(batch) - np.array([0, 8])

    assert audit(calibrated, sets(population(4000, 1, 0.02), population(4000, 2, 0.02)))[0].verdict == "pass"


def test_no_pass_without_a_calibrated_attack_unless_it_is_waived():
    assert codes(audit(model(), sets(MEMBERS, OTHERS), ["loss"])[0]) == {"calibrated-attack"}
    waived = audit(model(), sets(MEMBERS, OTHERS), ["loss"], Policy(waivers={"calibrated-attack": "agreed"}))[0]
    assert (waived.verdict, waived.waived[0].remedy) == ("pass", "agreed")


def test_a_policy_sets_limits_access_and_requirements():
    def verdict(boost, **policy):
        return audit(
            model([MEMBERS], boost),
            sets(MEMBERS, OTHERS),
            ["loss", "gap"],
            Policy(waivers={"calibrated-attack": "-"}, **policy),
        )[0].verdict

    assert verdict(1.5) == "fail"
    assert verdict(1.5, limits={"auc": 0.8, "tpr_at_1pct_fpr": 0.3, "tpr_at_01pct_fpr": 0.2}) == "pass"
    assert verdict(1.2, access="labels") == "pass"
    assert verdict(0, required_attacks=["entropy"]) == "inconclusive"
    assert verdict(0, required_classes=["7"]) == "inconclusive"


def test_a_broken_attack_blocks_a_pass_but_hides_no_other(monkeypatch):
    monkeypatch.setitem(catalogue(), "gap", replace(catalogue()["gap"], run=lambda *_: 1 / 0))
    findings = audit(model(), sets(MEMBERS, OTHERS))[0]
    assert (findings.verdict, codes(findings)) == ("inconclusive", {"attack-broke"})
    assert "quantile" in findings.results


def test_sampling_keeps_rare_classes_whole_without_skewing_the_overall_mix():
    random = np.random.default_rng(0)
    labels = [(random.random(size) < 0.005).astype(int) for size in (200_000, 30_000)]
    records = [
        RecordSet(role, role, random.integers(2**63, size=len(y), dtype=np.uint64), y)
        for role, y in zip(("member", "non_member"), labels, strict=True)
    ]
    pool = select(records, limit=10_000, seed=0).pool
    assert pool.label.sum() == sum(y.sum() for y in labels)
    assert pool.core.sum() == 20_000
    assert pool.label[pool.core & pool.member].mean() == pytest.approx(0.005, abs=0.003)
