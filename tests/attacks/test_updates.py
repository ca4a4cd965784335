import copy

import numpy as np
import pytest
import torch
from torch import nn

from attacks.attribution.parts import Part
from attacks.attribution.regression import regress
from attacks.gradients.factors import Whole
from attacks.grading.thresholds import thresholds
from seepage.schemas.jobs import AttackChoice
from seepage.schemas.policies import Policy
from tests.support.in_memory import audit, record_set
from tests.support.samples import digits

X, Y = digits()


def rows(role, chosen):
    return record_set(role, X[chosen], Y[chosen])


def descended(model, chosen, steps, rate):
    model = copy.deepcopy(model)
    optimiser = torch.optim.SGD(model.parameters(), rate, weight_decay=1e-3)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(torch.as_tensor(X[chosen])), torch.as_tensor(Y[chosen])).backward()
        optimiser.step()
    return model


def first(kind):
    torch.manual_seed(0)
    layers = {
        "linear": [nn.Flatten(), nn.Linear(64, 10)],
        "mlp": [nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)],
        "convolutions": [
            nn.Conv2d(1, 24, 3),
            nn.ReLU(),
            nn.Conv2d(24, 24, 3),
            nn.Tanh(),
            nn.Conv2d(24, 10, 4),
            nn.Flatten(),
        ],
    }
    return descended(nn.Sequential(*layers[kind]), slice(200), 40, 0.3)


def accuracy(findings, name):
    return findings.results[name].thresholds[0].accuracy


def test_thresholds_are_the_papers_on_a_balanced_pool():
    random, member = np.random.default_rng(0), np.arange(200) < 100
    scores, shadow, half = random.normal(size=200) + member, random.normal(size=200) + member, np.arange(200) % 2 == 0
    found = {(item.rule, item.aim): item for item in thresholds(scores, member, half, (shadow, member))}
    assert found["batch", "accuracy"].accuracy == pytest.approx(((scores > np.median(scores)) == member).mean())
    top = member[np.argsort(-scores)[:20]]
    assert (found["batch", "precision"].precision, found["batch", "precision"].recall) == pytest.approx(
        (top.mean(), top.sum() / 100)
    )
    best = max(np.sort(shadow), key=lambda cut: ((shadow >= cut) == member).mean())
    assert found["transfer", "accuracy"].accuracy == pytest.approx(((scores >= best) == member).mean(), abs=0.011)
    recalls = [(scores[member] > np.quantile(scores[~member & side], 0.9)).mean() for side in (half, ~half)]
    assert found["rank", "precision"].recall == pytest.approx(np.mean(recalls))


def test_constant_scores_are_at_chance_under_every_threshold():
    member = np.arange(40) < 10
    assert {
        item.accuracy for item in thresholds(np.zeros(40), member, np.arange(40) % 2 == 0, (np.zeros(40), member))
    } == {0.5}


def test_the_regression_is_its_formula_and_its_blocks_converge_to_it():
    random = np.random.default_rng(0)
    gradients = random.normal(size=(60, 400)) * random.uniform(0.5, 2, (60, 1))
    change = gradients[:20].sum(axis=0) + random.normal(size=400)
    unit = gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
    precision = np.linalg.inv(unit @ unit.T + 0.01 * np.eye(60))
    expected = precision @ unit @ change / np.sqrt(precision.diagonal())
    part = Part(Whole(torch.tensor(gradients).float()), torch.tensor(change).float(), None)
    assert regress([part], [np.arange(60)], ridge=0.01).z == pytest.approx(expected, abs=1e-3)
    blocked = regress([part], np.split(random.permutation(60), 3), ridge=0.01)
    coefficients = precision @ unit @ change / np.linalg.norm(gradients, axis=1)
    assert blocked.z / blocked.sensitivity == pytest.approx(coefficients, abs=0.02)


@pytest.mark.parametrize(("kind", "source"), [("linear", "outputs"), ("mlp", "weights"), ("convolutions", "weights")])
def test_attribution_finds_an_update_that_the_loss_barely_shows(kind, source):
    before = first(kind)
    versions, sets = (
        [before, descended(before, slice(200, 300), 5, 0.01)],
        [rows("added", slice(200, 300)), rows("non_member", slice(300, 400))],
    )
    findings, _, _ = audit(
        versions, sets, ["update-ratio", "update-attribution"], Policy(access="scores" if source == "outputs" else None)
    )
    assert (findings.results["update-attribution"].details["source"], findings.verdict) == (source, "fail")
    assert accuracy(findings, "update-attribution") > 0.95 > 0.7 > accuracy(findings, "update-ratio")


def test_knowing_the_earlier_records_helps_when_an_update_trains_on_them_too():
    before = first("mlp")
    versions, sets = (
        [before, descended(before, slice(240), 10, 0.1)],
        [rows("added", slice(200, 240)), rows("non_member", slice(300, 340))],
    )
    alone, _, _ = audit(versions, sets, ["update-attribution"])
    # The members are all that the model was trained on, so they hold the added records too.
    told, _, _ = audit(versions, [rows("member", slice(240)), *sets], ["update-attribution"])
    assert told.results["update-attribution"].details["earlier_records"] == 200
    assert accuracy(told, "update-attribution") > max(0.95, accuracy(alone, "update-attribution"))


def test_attribution_is_at_chance_on_an_update_of_other_records_in_any_order_of_rows():
    before, order = first("mlp"), np.random.default_rng(0).permutation(400)
    versions, attack = (
        [before, descended(before, slice(200, 300), 5, 0.1)],
        AttackChoice(name="update-attribution", options={"block": 300}),
    )
    findings, scores, _ = audit(
        versions, [rows("added", slice(400, 800)), rows("non_member", slice(800, 1200))], [attack]
    )
    assert findings.results[attack.name].auc.value == pytest.approx(0.5, abs=0.05)
    _, shuffled, _ = audit(versions, [rows("added", 400 + order), rows("non_member", slice(800, 1200))], [attack])
    assert shuffled[attack.name][:400] == pytest.approx(scores[attack.name][order], abs=0.02)


def test_a_removal_is_the_same_audit_reversed():
    without = first("mlp")
    with_them, others = descended(without, slice(200, 300), 20, 0.1), rows("non_member", slice(300, 500))
    attacks = ["update-diff", "update-ratio", "update-attribution"]
    _, forwards, _ = audit([without, with_them], [rows("added", slice(200, 300)), others], attacks)
    findings, backwards, _ = audit([with_them, without], [rows("removed", slice(200, 300)), others], attacks)
    assert (findings.verdict, findings.results["update-diff"].graded) == ("fail", "removed")
    assert all(backwards[name] == pytest.approx(forwards[name]) for name in attacks)


def test_a_chain_is_scored_and_assigned_as_in_the_paper():
    versions, added = [first("mlp")], [slice(200 + 20 * step, 220 + 20 * step) for step in range(3)]
    for chosen in added:
        versions.append(descended(versions[-1], chosen, 10, 0.05))
    sets = [*(rows("added", chosen) for chosen in added), rows("non_member", slice(260, 320))]
    findings, scores, _ = audit(versions, sets, ["update-back-front", "update-delta"])

    inputs, labels = torch.as_tensor(X[200:320]), torch.as_tensor(Y[200:320])
    losses = [
        nn.functional.cross_entropy(model(inputs).double(), labels, reduction="none").detach().numpy() + 5e-4
        for model in versions
    ]
    assert scores["update-back-front"] == pytest.approx(-losses[3] / losses[0])
    given = np.full(120, -1)
    for step in range(3):
        given[[row for row in np.argsort(losses[step + 1] / losses[step]) if given[row] < 0][:20]] = step
    delta, back_front = (findings.results[name].assignment for name in ("update-delta", "update-back-front"))
    assert delta.generic_accuracy == pytest.approx((given[:60] >= 0).mean())
    assert delta.specific_accuracy == pytest.approx((given[:60] == np.arange(60) // 20).mean())
    assert back_front.generic_accuracy == pytest.approx((np.argsort(losses[3] / losses[0])[:60] < 60).mean())
    assert delta.specific_accuracy > back_front.specific_accuracy == pytest.approx(back_front.generic_accuracy / 3)
