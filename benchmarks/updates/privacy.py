"""DP-SGD on Fashion-MNIST: the precision of update attacks, and the lower bounds on epsilon that it gives."""

import copy

import numpy as np
import torch
from torch import nn

from attacks.grading.epsilon import from_precision
from benchmarks import fashion
from benchmarks.lab import Lab, Table, lab_for
from benchmarks.training import drawn
from benchmarks.updates.trials import STRATEGIES, audit_update, decision, logistic

# Noise multipliers, with the epsilon that the paper gives for each.
NOISE = {23.608: 0.12, 11.783: 0.26, 6.316: 0.54, 3.471: 1.09}
SIZE, CLIP, TRIALS = 100, 0.5, 20
# The paper's rate under DP-SGD is not known. This is ten times its usual one.
RATES = {"first": 0.145, "sgd-full": 0.145, "sgd-new": 0.00145}
ATTACKS = ("update-ratio", "update-attribution")


@torch.no_grad()
def private(lab: Lab, model: nn.Module, rows: np.ndarray, rate: float, epochs: int, noise: float) -> nn.Module:
    model = copy.deepcopy(model)
    x, y = torch.as_tensor(lab.x[rows]).flatten(1), torch.as_tensor(lab.y[rows])
    for batch in (batch for _ in range(epochs) for batch in torch.randperm(len(y)).split(SIZE)):
        errors = model(x[batch]).softmax(1) - nn.functional.one_hot(y[batch], 10)
        lengths = errors.norm(dim=1) * (x[batch].square().sum(1) + 1).sqrt()
        errors *= (CLIP / lengths).clamp(max=1)[:, None]
        for weight, total in zip(model.parameters(), (errors.T @ x[batch], errors.sum(0)), strict=True):
            weight -= rate * (total + noise * CLIP * torch.randn_like(total)) / SIZE
    return model


def main() -> None:
    table = Table("Precision of the top tenth")
    with lab_for(*fashion.load()) as lab:
        for seed in range(TRIALS):
            earlier, added, others = drawn(seed, 50_000, 1000, SIZE, SIZE)
            data = lab.records(added), lab.records(others)
            for noise, epsilon in NOISE.items():
                first = private(lab, logistic(), earlier, RATES["first"], 50, noise)
                before = lab.model(first)
                for strategy in STRATEGIES:
                    rows = added if strategy == "sgd-new" else np.r_[earlier, added]
                    after = lab.model(private(lab, first, rows, RATES[strategy], 10, noise))
                    report = audit_update(lab, before, after, *data, {name: {} for name in ATTACKS})
                    figures = {name: decision(report, name, aim="precision").precision for name in ATTACKS}
                    table.add(f"{epsilon} {strategy}", figures | {"one-run bound": report.epsilon.lower_bound})
    table.show()
    guesses = TRIALS * 2 * SIZE // 10
    for row, columns in table.rows.items():
        bounds = (f"{name} {from_precision(np.mean(columns[name]) * guesses, guesses):.3f}" for name in ATTACKS)
        print(f"  {row}: epsilon from all {guesses} guesses: {'; '.join(bounds)}")


if __name__ == "__main__":
    main()
