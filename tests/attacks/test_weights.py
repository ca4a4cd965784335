import copy
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from attacks.gradients.options import LayerOptions
from attacks.white_box.model import GradientBranch
from seepage.errors import InputError
from seepage.schemas.jobs import AttackChoice
from seepage.schemas.policies import Policy
from tests.support.in_memory import audit, record_set
from tests.support.samples import digits, mlp, train

X, Y = digits()
SETS = [record_set("member", X[:500], Y[:500]), record_set("non_member", X[500:1200], Y[500:1200])]


@cache
def descended(start=0, stop=500, steps=1500):
    model, inputs, labels = mlp(), torch.as_tensor(X[start:stop]), torch.as_tensor(Y[start:stop])
    optimiser = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=2e-3)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    return model


def run(model, name, sets=SETS, more=None, **options):
    findings, scores, _ = audit(
        model, sets, [AttackChoice(name=name, options=options)], has_features=False, **more or {}
    )
    assert name in findings.results, findings.not_tested
    return findings, findings.results[name], scores[name]


@pytest.mark.parametrize(
    ("options", "layers"), [({}, [1, 3]), ({"last": 1}, [3]), ({"layers": 1}, [1]), ({"layers": "3+1.*"}, [1, 3])]
)
def test_gradient_norm_is_that_of_the_chosen_layers(options, layers):
    model = descended()
    weights = [weight for layer in layers for weight in model[layer].parameters()]
    losses = nn.functional.cross_entropy(
        model(torch.as_tensor(X[:20])).double(), torch.as_tensor(Y[:20]), reduction="none"
    )
    norms = [nn.utils.get_total_norm(torch.autograd.grad(loss, weights, retain_graph=True)).item() for loss in losses]
    assert np.exp(-run(model, "gradient-norm", **options)[2][:20]) == pytest.approx(norms, rel=1e-3)


def test_an_unknown_layer_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"'fc'.*It has '1', '3'"):
        run(descended(), "gradient-norm", layers="fc")


def test_attribution_finds_far_more_than_the_loss_in_one_block_or_several():
    def rate(name, seed=0, **options):
        return run(descended(), name, more={"seed": seed}, **options)[1].tpr_at_1pct_fpr.value

    # The blocks are drawn at random.
    blocked = np.mean([rate("gradient-attribution", seed, block=300) for seed in range(5)])
    loss, exact = rate("loss"), rate("gradient-attribution")
    assert min(exact, blocked / 0.9) >= exact > max(5 * loss, 0.3)


def test_attribution_passes_a_model_of_other_records_but_only_over_most_of_its_members():
    innocent = descended(1300, 1797)
    assert run(innocent, "gradient-attribution")[1].auc.value == pytest.approx(0.5, abs=0.04)
    lax = {"policy": Policy(limits={"auc": 0.7, "tpr_at_1pct_fpr": 0.3})}
    assert run(innocent, "gradient-attribution", more=lax)[0].verdict == "pass"
    sampled = run(innocent, "gradient-attribution", more=lax | {"limit": 240})[0]
    assert "calibrated-attack" in [reason.code for reason in sampled.reasons]


def test_a_fine_tuning_is_attributed_from_its_base():
    base = descended(1300, 1797)
    tuned, inputs, labels = copy.deepcopy(base), torch.as_tensor(X[:500]), torch.as_tensor(Y[:500])
    for _ in range(5):
        for weight, slope in zip(
            tuned.parameters(),
            torch.autograd.grad(nn.functional.cross_entropy(tuned(inputs), labels), tuned.parameters()),
            strict=True,
        ):
            weight.data -= 0.01 * slope
    alone, told = (
        run(tuned, "gradient-attribution", more={"aids": aids})[1].auc.value for aids in ({}, {"base": base})
    )
    assert told > 0.9 > 0.6 > alone


def test_the_gradient_branch_is_a_convolution_over_the_gradient_that_it_never_builds():
    torch.manual_seed(0)
    branch, signals, inputs = GradientBranch(5, 7, 3).eval(), torch.randn(4, 1, 5), torch.randn(4, 1, 7)
    gradient = signals[..., None] * inputs[:, :, None]
    convolved = nn.functional.conv2d(gradient, branch.kernels.weight[:, None, None], branch.bias).permute(0, 3, 2, 1)
    assert torch.allclose(branch(inputs, signals), branch.rest(convolved), atol=1e-5)
    assert torch.allclose(branch(gradient, None), branch.rest(convolved), atol=1e-5)


def test_the_attack_network_learns_a_leak_and_invents_none():
    leaky = train(mlp(), X[:500], Y[:500])
    assert run(leaky, "white-box", epochs=10)[1].auc.low > 0.6
    assert run(descended(1300, 1797), "white-box", epochs=10)[1].auc.value == pytest.approx(0.5, abs=0.05)
    unsupervised = run(leaky, "white-box-unsupervised", epochs=10)[1]
    assert min(unsupervised.auc.low, unsupervised.details["cluster_accuracy"]) > 0.6


def test_the_published_size_runs_on_convolutions_and_repeats_itself():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    sets = [record_set("member", X[:100], Y[:100]), record_set("non_member", X[100:200], Y[100:200])]
    first, second = (run(model, "white-box", sets, size="published", epochs=1)[2] for _ in range(2))
    assert first.std() > 0
    assert (first == second).all()


def test_a_fine_tuning_gets_the_three_pairwise_questions():
    before = train(mlp(), X[:400], Y[:400])
    after = train(copy.deepcopy(before), X[1200:1600], Y[1200:1600], 100, 0.003)
    sets = [record_set("member", X[:400], Y[:400]), record_set("added", X[1200:1600], Y[1200:1600]), SETS[1]]
    answers = run([before, after], "white-box", sets, epochs=10)[1].details["fine_tuning"]
    assert list(answers) == ["earlier or added", "earlier or non_member", "added or non_member"]
    assert min(answer["auc"]["low"] for answer in answers.values()) > 0.55


def test_a_fine_tuning_under_adam_is_found_in_its_vocabulary():
    torch.manual_seed(0)
    texts, labels = torch.randint(8000, (600, 12)).numpy(), torch.randint(2, (600,)).numpy()
    base = nn.Sequential(nn.Embedding(8000, 16), nn.Flatten(), nn.Linear(12 * 16, 2))
    tuned = train(copy.deepcopy(base), texts[:300], labels[:300], 3, 0.01)
    sets = [record_set("member", texts[:300], labels[:300]), record_set("non_member", texts[300:], labels[300:])]
    found, head = (
        run(tuned, "gradient-attribution", sets, {"aids": {"base": base}}, **options)[1].tpr_at_1pct_fpr.value
        for options in ({}, {"last": 1})
    )
    assert found > max(0.9, 2 * head)


def test_only_the_last_layers_of_a_large_network_are_looked_at_by_default():
    weights = {f"{layer}.weight": torch.empty(5000, 1000, device="meta") for layer in range(5)}
    assert LayerOptions().chosen(weights) == list(weights)[2:]
    assert LayerOptions(layers="*").chosen(weights) == list(weights)
