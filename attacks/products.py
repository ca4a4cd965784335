"""Large float32 matrix products. On AMD processors oneDNN does them twice as fast as torch's usual library."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

# Smaller products are not worth oneDNN's setting up.
LEAST_WORK = 2**22


def pays(rows: Tensor, others: Tensor) -> bool:
    fits = all(part.is_cpu and part.dtype == torch.float32 for part in (rows, others))
    return fits and rows.numel() * len(others) >= LEAST_WORK and torch.backends.mkldnn.is_available()


def inner(rows: Tensor, others: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ others^T + bias, with no gradient."""
    if not pays(rows, others):
        return torch.nn.functional.linear(rows, others, bias)
    return torch.ops.mkldnn._linear_pointwise(rows, others, bias, "none", [], "")


class FrozenLinear(torch.autograd.Function):
    """A linear layer that passes a signal back to its input alone."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return inner(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, signal: Tensor) -> tuple[Tensor, None, None]:
        return inner(signal, context.weight.T), None, None


def narrowed(values: Tensor, width: int) -> Tensor:
    """The last axis projected at random, if it is wider. Inner products are kept on average."""
    return values if values.shape[-1] <= width else inner(values, projection(values.shape[-1], width, values.device))


@lru_cache(maxsize=16)
def projection(source: int, width: int, device: torch.device) -> Tensor:
    return torch.randn(width, source, generator=torch.Generator().manual_seed(0)).to(device) / width**0.5
