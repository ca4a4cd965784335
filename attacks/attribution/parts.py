"""One parameter's share of the regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from attacks.attribution.whitening import SIGNAL_DAMPING, Covariance
from attacks.gradients.factors import Factor, Lookup, Outer
from attacks.products import inner


@dataclass(frozen=True)
class Change:
    values: Tensor
    """(outputs, inputs)"""
    start: Tensor | None
    """Where the parameter started, if that is known. Weight decay adds a multiple of it to the change."""

    def axes(self, inputs: Covariance, signals: Covariance) -> tuple[Tensor, Tensor]:
        """Each side's whitener."""
        across = None if self.start is None else self.start.T
        return inputs.whitener(self.values, self.start), signals.whitener(self.values.T, across, SIGNAL_DAMPING)

    def within(self, inputs: Tensor, signals: Tensor) -> "Change":
        return self.altered(lambda matrix: signals @ inner(matrix, inputs))

    def altered(self, alter: Callable[[Tensor], Tensor]) -> "Change":
        return Change(alter(self.values), None if self.start is None else alter(self.start))

    def standardised(self) -> tuple[Tensor, Tensor | None, float]:
        """Flat: the change at right angles to the start, over its noise; the start at unit length; and that noise."""
        start = None if self.start is None else normalize(self.start.flatten(), dim=0, eps=1e-30)
        values = _apart_from(self.values.flatten(), start)
        noise = values.double().square().mean().sqrt().item() or 1.0
        return values / noise, start, noise


@dataclass(frozen=True)
class Part:
    """Each candidate's gradient and the change that they should explain, in which noise has a variance of 1."""

    factor: Factor
    change: Tensor
    start: Tensor | None
    """A direction of unit length that is left out of every gradient."""

    @classmethod
    def of(cls, factor: Factor, change: Change) -> Self:
        """For a factor and a change that are already whitened."""
        values, start, noise = change.standardised()
        return cls(factor.scaled(1 / noise), values, start)

    @classmethod
    def of_dense(cls, factor: Outer, change: Change, emphasis: Tensor, blur: Tensor | None = None) -> Self:
        """`emphasis` (candidates,) is how much each would count in the change, and `blur` (inputs,) its error."""
        inputs, signals = (side[:, 0] * emphasis.sqrt()[:, None] for side in (factor.inputs, factor.signals))
        if blur is not None:
            to_rows = inputs.norm() / change.values.square().mean(0).sum().sqrt().clamp(min=1e-30)
            inputs = torch.cat([inputs, torch.diag(blur * to_rows.clamp(max=1e12))])
        of_inputs, of_signals = change.axes(
            *(Covariance(side.shape[1], side.device).add(side) for side in (inputs, signals))
        )
        whitened = Outer(inner(factor.inputs, of_inputs), inner(factor.signals, of_signals))
        return cls.of(whitened, change.within(of_inputs, of_signals))

    @classmethod
    def of_lookup(cls, factor: Lookup, change: Change, emphasis: Tensor) -> Self:
        """An embedding's inputs are one-hot, so their covariance is how often each token is used."""
        weights = (factor.signals.any(2) * emphasis[:, None]).flatten()
        uses = weights.new_zeros(factor.vocabulary).index_add_(0, factor.tokens.flatten(), weights)
        scales = (uses > 0) * (uses + emphasis.mean()).rsqrt()
        whitened = replace(factor, signals=factor.signals * scales[factor.tokens][:, :, None])
        return cls.of(whitened, change.altered(lambda rows: rows * scales[:, None]))

    def take(self, index: Tensor) -> Self:
        return replace(self, factor=self.factor.take(index))

    def gram(self) -> Tensor:
        if self.start is None:
            return self.factor.gram()
        # A trace is left in, or rounding would be all that remained of a gradient that lies along the start.
        along = self.factor.along(self.start)
        return self.factor.gram().addr_(along, along, alpha=1e-4 - 1)

    def total(self, scales: Tensor) -> Tensor:
        return _apart_from(self.factor.total(scales), self.start)


def _apart_from(values: Tensor, unit: Tensor | None) -> Tensor:
    return values if unit is None else values - unit * (values @ unit)
