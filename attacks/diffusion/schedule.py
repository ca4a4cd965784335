"""Noise levels, and one step between two of them.

Everything is in the form of Karras et al.: a noisy sample is y = x + sigma * noise. For a model of discrete steps,
with A the running product of 1 - beta, sigma = sqrt((1 - A) / A) and y = x_t / sqrt(A).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from attacks.arrays import Floats
from seepage.schemas.models import Prediction

# The network alone: its scaled input and its time, which is a step's number or a function of sigma.
Raw = Callable[[Tensor, float], Tensor]
EDM_RHO = 7
# PIA's first query is at the first step of a linear schedule, which has this much noise.
FAINTEST = 0.01


@dataclass(frozen=True)
class Discrete:
    """DDPM, ADM and Stable Diffusion."""

    sigmas: Floats
    """Rising, one for each step."""
    prediction: Prediction = "epsilon"
    variance: str = "fixed_small"

    @classmethod
    def of(cls, betas: Floats, prediction: Prediction, variance: str = "fixed_small") -> Self:
        # A schedule that ends in pure noise would have an infinite sigma.
        kept = np.cumprod(1 - np.asarray(betas, dtype=np.float64)).clip(min=2.0**-24)
        return cls(np.sqrt((1 - kept) / kept), prediction, variance)

    @property
    def faintest(self) -> float:
        return float(self.sigmas[0])

    def nearest(self, sigma: float) -> float:
        return float(self.sigmas[self._step(sigma)])

    def grid(self, steps: int) -> list[float]:
        """Evenly spaced steps from the last, and then no noise."""
        numbers = np.linspace(len(self.sigmas), 0, steps, endpoint=False).round().clip(min=1).astype(int) - 1
        return [*self.sigmas[np.unique(numbers)[::-1]].tolist(), 0.0]

    def clean(self, network: Raw, noisy: Tensor, sigma: float) -> Tensor:
        """The clean estimate. The channels of a learned variance follow it."""
        kept = (1 + sigma**2) ** -0.5
        output, *rest = network(noisy * kept, self._step(sigma)).split(noisy.shape[1], dim=1)
        if self.prediction == "epsilon":
            output = noisy - sigma * output
        elif self.prediction == "v_prediction":
            output = kept**2 * noisy - sigma * kept * output
        return torch.cat([output, *rest], dim=1) if rest else output

    def _step(self, sigma: float) -> int:
        return int(np.abs(np.log(self.sigmas / sigma)).argmin())


@dataclass(frozen=True)
class Continuous:
    """EDM."""

    lowest: float = 0.002
    highest: float = 80
    data: float | None = None
    """The sigma of the data, where the network needs EDM's scaling around it. Otherwise it is the denoiser."""
    sign: int = 1
    variance: str = "fixed_small"

    @property
    def faintest(self) -> float:
        return self.nearest(FAINTEST)

    def nearest(self, sigma: float) -> float:
        return min(max(sigma, self.lowest), self.highest)

    def grid(self, steps: int) -> list[float]:
        roots = np.linspace(self.highest ** (1 / EDM_RHO), self.lowest ** (1 / EDM_RHO), steps)
        return [*(roots**EDM_RHO).tolist(), 0.0]

    def clean(self, network: Raw, noisy: Tensor, sigma: float) -> Tensor:
        if self.data is None:
            return network(noisy, sigma)
        spread = math.hypot(sigma, self.data)
        output = network(noisy / spread, math.log(sigma) / 4)
        return (self.data / spread) ** 2 * noisy + self.sign * sigma * self.data / spread * output


Schedule = Discrete | Continuous


def fresh_noise(sigma: float, lower: float) -> float:
    """How much of the noise at `lower` is new, in ancestral sampling."""
    return lower * math.sqrt(max(1 - (lower / sigma) ** 2, 0))


def step(noisy: Tensor, clean: Tensor, sigma: float, lower: float, eta: float = 0) -> Tensor:
    """The mean of DDIM's step down to `lower`. It leaves room for `eta * fresh_noise(sigma, lower)` of new noise."""
    kept = math.sqrt(max(lower**2 - (eta * fresh_noise(sigma, lower)) ** 2, 0))
    return torch.lerp(clean, noisy, kept / sigma)


def ancestral_spread(variance: str, sigma: float, lower: float, learned: Tensor | None) -> Tensor | float:
    """The deviation of the noise that DDPM adds, for each of its kinds of variance."""
    small, scale = fresh_noise(sigma, lower), math.sqrt(1 + lower**2)
    large = scale * math.sqrt(1 - (1 + lower**2) / (1 + sigma**2))
    if learned is None:
        return large if variance.startswith("fixed_large") else small
    if variance == "learned":
        return scale * learned.clamp(min=0).sqrt()
    share = (learned + 1) / 2
    return large**share * small ** (1 - share)
