"""Nasr, Shokri and Houmansadr's federated attacks, on CIFAR-100.

The arguments are the data folder, and `passive` or `active` for only that half.
"""

import sys
from itertools import product
from pathlib import Path

from benchmarks import cifar
from benchmarks.lab import Lab, Table, figures_of, lab_for
from benchmarks.training import drawn
from benchmarks.weights.simulated import simulated_run

RECIPE = {"learning_rate": 0.05, "momentum": 0.9, "weight_decay": 5e-4, "epochs": 30, "batch_size": 32}
A_CLIENT, OTHERS = 1000, 2000
# Both scorers look at the two dense layers.
SCORERS = {"attribution": {"last": 2}, "network": {"scorer": "network"}}
WINDOWS = {"early": "1-5", "late": "13+17+21+25+30"}
TACTICS = [
    ("participant", "none"),
    ("server", "none"),
    ("participant", "ascent"),
    ("server", "ascent"),
    ("server", "isolation"),
    ("server", "both"),
]


def federation(lab: Lab, count: int) -> tuple[str, str, str]:
    outside, *clients = drawn(0, len(lab.y), OTHERS, *[A_CLIENT] * count)
    return *simulated_run(lab, cifar.cnn(100), clients, RECIPE), lab.records(outside)


def passive(lab: Lab, table: Table) -> None:
    for count in (2, 3, 4, 5):
        inputs = federation(lab, count)
        cases = product(("participant", "server"), WINDOWS) if count == 4 else [("participant", "late")]
        for (view, window), (scorer, options) in product(cases, SCORERS.items()):
            report = lab.audit(
                *inputs, {"federated-passive": options | {"view": view, "rounds": WINDOWS[window]}, "loss": {}}
            )
            table.add(f"{count} clients, {view}, {window}, {scorer}", figures_of(report.results["federated-passive"]))
        fitted = report.controls.fit[0]
        table.add(
            f"{count} clients, loss",
            figures_of(report.results["loss"])
            | {"on members": fitted.on_training_records, "on others": fitted.on_non_members},
        )


def active(lab: Lab, table: Table) -> None:
    """The network is given the rate that attribution's pilot chose, to save a pilot of its own."""
    inputs, rates = federation(lab, 4), {}
    for (view, tactic), (scorer, options) in product(TACTICS, SCORERS.items()):
        attack = {"federated-active": options | {"view": view, "tactic": tactic, "rate": rates.get((view, tactic))}}
        result = lab.audit(*inputs, attack, recipe=RECIPE | {"federation": {}}).results["federated-active"]
        accuracy, rates[view, tactic] = result.details["model_accuracy"], result.details["rate"] or None
        costs = {"rate": result.details["rate"], "model accuracy": accuracy["simulated"], "cost": accuracy["cost"]}
        table.add(f"{view}, {tactic}, {scorer}", figures_of(result) | costs)
        print(view, tactic, scorer, figures_of(result), result.details, file=sys.stderr, flush=True)


if __name__ == "__main__":
    with lab_for(*cifar.load(Path(sys.argv[1]) / "cifar100-png.zip")[:2]) as service:
        for part in (passive, active):
            if part.__name__ in (sys.argv[2:] or [part.__name__]):
                part(service, found := Table(f"Federated, {part.__name__}"))
                found.show()
