"""Train a target as its owner would: a plain torch loop that shares no code with the service's trainer."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Recipe = dict[str, Any]


def fit(model: nn.Module, x: np.ndarray, y: np.ndarray, recipe: Recipe) -> nn.Module:
    return fit_batches(model, _Shuffled(torch.as_tensor(x), torch.as_tensor(y), recipe["batch_size"]), recipe)


def fit_batches(model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], recipe: Recipe) -> nn.Module:
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[recipe.get("optimizer", "sgd")]
    settings = {name: recipe[name] for name in ("momentum", "weight_decay") if name in recipe}
    optimiser = kind(model.parameters(), recipe["learning_rate"], fused=True, **settings)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe["epochs"])
    model.train()
    for _ in range(recipe["epochs"]):
        for inputs, labels in batches:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimiser.step()
        if recipe.get("schedule") == "cosine":
            schedule.step()
    return model.eval()


def drawn(seed: int, total: int, *sizes: int) -> list[np.ndarray]:
    """Disjoint random sets of rows. It seeds torch for the trial too."""
    torch.manual_seed(seed)
    return np.split(np.random.default_rng(seed).permutation(total)[: sum(sizes)], np.cumsum(sizes)[:-1])


class _Shuffled:
    def __init__(self, inputs: Tensor, labels: Tensor, size: int) -> None:
        self.inputs, self.labels, self.size = inputs, labels, size

    def __iter__(self) -> Any:
        return ((self.inputs[rows], self.labels[rows]) for rows in torch.randperm(len(self.labels)).split(self.size))
