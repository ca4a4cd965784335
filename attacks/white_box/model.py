"""The attack network: a branch for each feature, shared by the snapshots, and a four-layer encoder to one number."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from attacks.white_box.features import Features, Widths

BRANCH, ENCODER, DROPOUT = (128, 64), (256, 128, 64), 0.2


@dataclass(frozen=True)
class Size:
    kernels: int
    widths: Widths
    learning_rate: float
    batch: int
    steps: int | None
    """None for the paper's 100 epochs."""


SIZES = {
    "small": Size(4, Widths((128, 256), (32, 32)), 1e-3, 128, 400),
    "medium": Size(64, Widths((512, 2048), (64, 64)), 3e-4, 256, 4000),
    "published": Size(1000, Widths((1024, 4096), (64, 256)), 1e-4, 64, None),
}


def dense(*widths: int) -> nn.Sequential:
    layers = (layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(), nn.Dropout(DROPOUT)))
    return nn.Sequential(*layers)


class GradientBranch(nn.Module):
    """A convolution whose kernel spans one row of the gradient, which is one unit's weights, and two dense layers."""

    def __init__(self, rows: int, columns: int, kernels: int) -> None:
        super().__init__()
        self.kernels, self.bias = nn.Linear(columns, kernels, bias=False), nn.Parameter(torch.zeros(kernels))
        self.rest = nn.Sequential(nn.ReLU(), nn.Flatten(2), nn.Dropout(DROPOUT), dense(rows * kernels, *BRANCH))

    def forward(self, rows: Tensor, signals: Tensor | None) -> Tensor:
        """With `signals`, each row is one signal times `rows`, so the convolution needs only the one."""
        filtered = self.kernels(rows)
        return self.rest((filtered if signals is None else signals[..., None] * filtered[:, :, None]) + self.bias)


class AttackNetwork(nn.Module):
    def __init__(self, features: Features, shown: Collection[str], size: Size) -> None:
        super().__init__()
        self.vector_keys = [key for key in features if key[0] in shown]
        self.gradient_keys = [key for key in features if key[0] in ("signals", "matrix") and "gradients" in shown]
        self.vectors = nn.ModuleList(dense(features[key].shape[2], *BRANCH) for key in self.vector_keys)
        self.gradients = nn.ModuleList(
            GradientBranch(features[key].shape[2], _rows(features, key).shape[-1], size.kernels)
            for key in self.gradient_keys
        )
        width = features["loss", ""].shape[1] * BRANCH[-1] * (len(self.vectors) + len(self.gradients))
        self.encoder = nn.Sequential(dense(width, *ENCODER), nn.Linear(ENCODER[-1], 1))
        if size.steps is None:
            for name, weight in self.named_parameters():
                nn.init.normal_(weight, std=0 if name.endswith("bias") else 0.01)

    def forward(self, features: Features) -> Tensor:
        codes = [branch(features[key]) for key, branch in zip(self.vector_keys, self.vectors, strict=True)]
        for key, branch in zip(self.gradient_keys, self.gradients, strict=True):
            codes.append(branch(_rows(features, key), features[key] if key[0] == "signals" else None))
        return self.encoder(torch.cat(codes, 2).flatten(1))[:, 0]


def _rows(features: Features, key: tuple[str, str]) -> Tensor:
    return features["activations", key[1]] if key[0] == "signals" else features[key]
