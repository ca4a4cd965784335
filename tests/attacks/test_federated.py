import copy
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from attacks.federated.rounds import Run
from attacks.federated.simulation import Federation
from attacks.federated.tampering import Tampering, distance
from seepage.schemas.jobs import AttackChoice
from seepage.schemas.recipes import NetworkRecipe, Training
from tests.support.in_memory import as_corpus, as_network, audit, record_set
from tests.support.samples import digits, mlp

X, Y = digits()
CORPUS = as_corpus(X, Y)
WHOLE_BATCHES = Training(learning_rate=0.3, epochs=6, batch_size=1000)
RECIPE = {"learning_rate": 0.1, "momentum": 0.9, "epochs": 20, "batch_size": 32}


def stepped(model, rows, steps, rate=0.3):
    model = copy.deepcopy(model)
    for _ in range(steps):
        loss = nn.functional.cross_entropy(model(torch.as_tensor(X[rows])), torch.as_tensor(Y[rows]))
        for weight, slope in zip(model.parameters(), torch.autograd.grad(loss, model.parameters()), strict=True):
            weight.data -= rate * slope
    return model


def test_the_simulator_is_fedavg():
    clients, model = [np.arange(30), np.arange(30, 120)], mlp()
    final = Federation(CORPUS, clients, WHOLE_BATCHES, 2, 0).run(as_network(mlp()), range(1, 4))
    for _ in range(3):
        small, large = (stepped(model, rows, 2).state_dict() for rows in clients)
        model.load_state_dict({name: (small[name] + 3 * large[name]) / 4 for name in small})
    assert distance(final, as_network(model)) < 1e-5


def test_an_isolated_victim_trains_alone_and_ascent_climbs_the_targets_loss():
    clients, start, targets = [np.arange(50), np.arange(50, 100)], as_network(mlp()), np.arange(200, 230)
    federation = Federation(CORPUS, clients, WHOLE_BATCHES, 1, 0)
    watched, _ = Tampering("server", 1, True, targets, 0, 1).play(federation, start, range(1, 4))
    assert distance(watched[3]()[1], as_network(stepped(mlp(), clients[1], 3))) < 1e-5
    for view in ("server", "participant"):
        sent, _ = Tampering(view, 1, False, targets, 2, 0.1).play(federation, start, range(1, 2))[0][1]()
        unit = distance(as_network(stepped(mlp(), targets, 1, 1)), start)
        assert distance(sent, as_network(stepped(mlp(), targets, 1, -0.2 / unit))) < 1e-5


@cache
def recorded(by_class, rounds):
    """Three clients, of which each holds only some classes if `by_class`."""
    rows = np.arange(600)
    owner, aggregates, uploads = (Y[rows] if by_class else rows) % 3, {}, {str(client): {} for client in range(3)}

    def keep(number, sent, returned, average):
        aggregates[number] = lambda: (sent, average)
        for client, upload in enumerate(returned):
            uploads[str(client)][number] = lambda upload=upload: (sent, upload)

    federation = Federation(CORPUS, [rows[owner == client] for client in range(3)], Training(**RECIPE), 1, 0)
    model = mlp()
    model.load_state_dict(federation.run(as_network(mlp()), range(1, rounds + 1), keep).tensors)
    return model, Run(aggregates, uploads), owner.astype(str).astype(object)


def passive(by_class=False, rows=slice(600), groups=True, length=20, **options):
    model, run, owner = recorded(by_class, length)
    owner = owner if rows == slice(600) else (Y[rows] % 3).astype(str).astype(object)
    sets = [
        record_set("member", X[rows], Y[rows], groups=owner if groups else None),
        record_set("non_member", X[1200:], Y[1200:]),
    ]
    attack = AttackChoice(name="federated-passive", options=options)
    return audit(model, sets, [attack], aids={"run": run}, has_features=False)[0]


def auc(findings):
    return findings.results["federated-passive"].auc.value


def test_the_server_sees_more_than_a_participant_even_without_knowing_the_clients():
    server, unnamed, participant = passive(), passive(groups=False), passive(view="participant")
    assert auc(server) > auc(unnamed) > auc(participant) > 0.65
    assert list(server.results["federated-passive"].details["auc_by_client_and_round"]["1"]) == [
        "1",
        "6",
        "11",
        "16",
        "20",
    ]
    assert passive(rounds="2+7-8").results["federated-passive"].details["rounds"] == [2, 7, 8]


def test_the_stacked_network_needs_the_clients_names():
    assert auc(passive(scorer="network", epochs=30, length=100, rounds="20-100")) > 0.6
    assert "must know each member's client" in passive(scorer="network", groups=False).not_tested[0].reason


@pytest.mark.parametrize("options", [{}, {"scorer": "network", "epochs": 10}])
def test_clients_of_different_classes_fake_no_leak(options):
    findings = passive(by_class=True, rows=slice(600, 1200), **options)
    assert findings.verdict != "fail"
    assert auc(findings) == pytest.approx(0.5, abs=0.05)


def test_tampering_finds_more_than_watching_and_a_poor_simulation_says_so():
    sets = [record_set("member", X[:600], Y[:600]), record_set("non_member", X[600:1500], Y[600:1500])]

    def active(recipe=RECIPE, **options):
        attack, aids = (
            AttackChoice(name="federated-active", options=options),
            {"recipe": NetworkRecipe(**recipe, federation={"clients": 3})},
        )
        return audit(recorded(False, 20)[0], sets, [attack], aids=aids, has_features=False)[0]

    watching, both = active(view="participant", tactic="none"), active()
    assert both.results["federated-active"].auc.low > watching.results["federated-active"].auc.value
    assert watching.results["federated-active"].details["model_accuracy"]["cost"] == 0
    assert "diverged" in active(tactic="ascent", rate=1e9).not_tested[0].reason
    assert "Correct the `recipe`" in active(RECIPE | {"learning_rate": 1e-6}, tactic="none").not_tested[0].reason
