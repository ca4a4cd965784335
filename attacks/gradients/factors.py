"""One parameter's gradient for each record of a batch, in three forms with the same operations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from attacks.products import inner

# A token is rare if fewer than one record in this many uses it.
RARE = 30


@dataclass(frozen=True)
class _Factor:
    def take(self, index: Tensor) -> Self:
        return self._altered(lambda values: values.index_select(0, index))

    def in_float32(self) -> Self:
        return self._altered(lambda values: values.float() if values.is_floating_point() else values)

    def _altered(self, alter: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: alter(value) for name, value in vars(self).items() if isinstance(value, Tensor)})


@dataclass(frozen=True)
class Whole(_Factor):
    """Gradients that are small enough to hold, or that have no factors."""

    values: Tensor
    """(records, weights)"""

    def explicit(self) -> Tensor:
        """(records, weights)"""
        return self.values

    def squared_norms(self) -> Tensor:
        return torch.linalg.vector_norm(self.values, dim=1).square()

    def gram(self) -> Tensor:
        """(records, records) inner products."""
        return inner(self.values, self.values)

    def total(self, scales: Tensor) -> Tensor:
        """(weights,) the sum of the records' gradients, each times its scale."""
        return scales @ self.values

    def along(self, direction: Tensor) -> Tensor:
        """(records,) inner products with `direction` (weights,)."""
        return self.values @ direction

    def scaled(self, scale: float) -> Self:
        """In place, since the factors of all an audit's records are large."""
        self.values.mul_(scale)
        return self


@dataclass(frozen=True)
class Outer(_Factor):
    """A linear layer or a convolution: the gradient is signals^T inputs, summed over positions or tokens."""

    inputs: Tensor
    """(records, positions, width in)"""
    signals: Tensor
    """(records, positions, width out)"""

    def explicit(self) -> Tensor:
        return (self.signals.mT @ self.inputs).flatten(1)

    def squared_norms(self) -> Tensor:
        if self.inputs.shape[1] == 1:
            lengths = (torch.linalg.vector_norm(part, dim=(1, 2)) for part in (self.inputs, self.signals))
            return torch.mul(*lengths).square()
        if self._cheaper_built:
            return Whole(self.explicit()).squared_norms()
        return ((self.inputs @ self.inputs.mT) * (self.signals @ self.signals.mT)).sum((1, 2))

    def gram(self) -> Tensor:
        if self.inputs.shape[1] > 1:
            return Whole(self.explicit()).gram()
        inputs, signals = self.inputs[:, 0], self.signals[:, 0]
        return inner(inputs, inputs).mul_(inner(signals, signals))

    def total(self, scales: Tensor) -> Tensor:
        return ((self.signals * scales[:, None, None]).flatten(0, 1).T @ self.inputs.flatten(0, 1)).flatten()

    def along(self, direction: Tensor) -> Tensor:
        return (inner(self.inputs, direction.view(self.signals.shape[2], -1)) * self.signals).sum((1, 2))

    def scaled(self, scale: float) -> Self:
        self.signals.mul_(scale)
        return self

    @property
    def _cheaper_built(self) -> bool:
        (_, positions, width_in), width_out = self.inputs.shape, self.signals.shape[2]
        return width_in * width_out <= positions * (width_in + width_out)


@dataclass(frozen=True)
class Lookup(_Factor):
    """An embedding: the gradient has a row for each token that a record uses."""

    tokens: Tensor
    """(records, positions)"""
    signals: Tensor
    """(records, positions, width)"""
    vocabulary: int

    def explicit(self) -> Tensor:
        rows = self.signals.new_zeros(len(self.tokens), self.vocabulary, self.signals.shape[2])
        return rows.scatter_add_(1, self.tokens[:, :, None].expand_as(self.signals), self.signals).flatten(1)

    def squared_norms(self) -> Tensor:
        same = self.tokens[:, :, None] == self.tokens[:, None, :]
        return ((self.signals @ self.signals.mT) * same).sum((1, 2))

    def gram(self) -> Tensor:
        record, position = self.signals.any(2).nonzero().T
        used, token = self.tokens[record, position].unique(return_inverse=True)
        width = self.signals.shape[2]
        shape = len(self.tokens), len(used), width
        rows = torch.sparse_coo_tensor(
            torch.stack([record, token]), self.signals[record, position], shape, check_invariants=False
        ).coalesce()
        # Common tokens go through a dense product. The many rare ones join only a few pairs of records.
        (record, token), values = rows.indices(), rows.values()
        common = token.bincount(minlength=len(used)) * RARE > len(self.tokens)
        dense = values.new_zeros(len(self.tokens), int(common.sum()), width)
        dense[record[common[token]], (common.cumsum(0) - 1)[token[common[token]]]] = values[common[token]]
        record, token, values = (column[~common[token]] for column in (record, token, values))
        places = (
            record.repeat_interleave(width),
            (token[:, None] * width + torch.arange(width, device=token.device)).flatten(),
        )
        sparse = torch.sparse_coo_tensor(
            torch.stack(places), values.flatten(), (shape[0], len(used) * width), check_invariants=False
        )
        return Whole(dense.flatten(1)).gram().add_(torch.sparse.mm(sparse, sparse.T))

    def total(self, scales: Tensor) -> Tensor:
        rows = self.signals.new_zeros(self.vocabulary, self.signals.shape[2])
        return rows.index_add_(0, self.tokens.flatten(), (self.signals * scales[:, None, None]).flatten(0, 1)).flatten()

    def along(self, direction: Tensor) -> Tensor:
        return (direction.view(self.vocabulary, -1)[self.tokens] * self.signals).sum((1, 2))

    def scaled(self, scale: float) -> Self:
        self.signals.mul_(scale)
        return self


Factor = Whole | Outer | Lookup


def add(first: Factor, second: Factor) -> Factor:
    """The gradient of a parameter that is used twice."""
    if isinstance(first, Outer) and isinstance(second, Outer):
        return Outer(torch.cat([first.inputs, second.inputs], 1), torch.cat([first.signals, second.signals], 1))
    if isinstance(first, Lookup) and isinstance(second, Lookup):
        tokens, signals = torch.cat([first.tokens, second.tokens], 1), torch.cat([first.signals, second.signals], 1)
        return Lookup(tokens, signals, first.vocabulary)
    return Whole(first.explicit() + second.explicit())
