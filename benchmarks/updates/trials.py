"""What the update benchmarks share."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from benchmarks.lab import Lab
from benchmarks.training import Recipe, fit
from seepage.schemas.reports import Report, Threshold

STRATEGIES = ("sgd-new", "sgd-full")
COMBINED = {"update-diff": {}, "update-ratio": {}}


@dataclass(frozen=True)
class Recipes:
    first: Recipe
    updates: dict[str, Recipe]
    """By strategy, what differs from `first`."""

    def for_service(self, strategy: str, **more: Any) -> Recipe:
        return self.first | {"update": self.updates[strategy] | {"strategy": strategy}} | more

    def trained(self, lab: Lab, model: nn.Module, rows: np.ndarray) -> nn.Module:
        return fit(model, lab.x[rows], lab.y[rows], self.first)

    def updated(self, lab: Lab, model: nn.Module, strategy: str, earlier: np.ndarray, added: np.ndarray) -> nn.Module:
        rows = added if strategy == "sgd-new" else np.r_[earlier, added]
        return fit(copy.deepcopy(model), lab.x[rows], lab.y[rows], self.first | self.updates[strategy])


def paper_recipes(added: int) -> Recipes:
    """For logistic regression on Fashion-MNIST. The batch is as large as the update, in every phase."""
    first = {"learning_rate": 0.0145, "epochs": 50, "batch_size": added}
    return Recipes(first, {"sgd-new": {"learning_rate": 0.000145, "epochs": 10}, "sgd-full": {"epochs": 10}})


def logistic() -> nn.Module:
    """Initialised as Keras does."""
    layer = nn.Linear(784, 10)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return nn.Sequential(nn.Flatten(), layer)


def audit_update(
    lab: Lab, before: str, after: str, added: str, others: str, attacks: dict, members: str | None = None, **more: Any
) -> Report:
    return lab.audit(after, members, others, attacks, updates=[{"previous": before, "added": added}], **more)


def decision(report: Report, attack: str, rule: str = "batch", aim: str = "accuracy") -> Threshold:
    return next(found for found in report.results[attack].thresholds if (found.rule, found.aim) == (rule, aim))


def accuracies(report: Report, rule: str = "batch", suffix: str = "") -> dict[str, float]:
    """`gap` has no threshold to set, and the AUC of a yes or no is its balanced accuracy."""
    return {
        name + suffix: result.auc.value if name == "gap" else decision(report, name, rule).accuracy
        for name, result in report.results.items()
    }
