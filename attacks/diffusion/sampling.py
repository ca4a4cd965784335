"""What a sampler is given, and the plain samplers. None of them ever sees a training image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

from torch import Tensor

from attacks.diffusion.denoiser import Condition, Denoiser
from attacks.diffusion.noise import Noise
from attacks.diffusion.schedule import Discrete, ancestral_spread, fresh_noise, step

# In bfloat16, a noise estimate may differ by this share of its length. Sampling adds far more noise than that.
ROUNDING = 0.03


@dataclass(frozen=True)
class Drawing:
    """One batch of candidates."""

    denoiser: Denoiser
    noise: Noise
    prompts: Sequence[str]
    base: Denoiser | None = None
    """The model that a fine-tuning started from."""

    @cached_property
    def condition(self) -> Condition:
        return self.denoiser.condition(self.prompts)

    def take(self, index: Sequence[int]) -> Self:
        return replace(self, noise=self.noise.take(index), prompts=[self.prompts[at] for at in index])

    def fresh(self) -> Tensor:
        return self.noise.normal(*self.denoiser.shape)

    def start(self, sigma: float) -> Tensor:
        discrete = isinstance(self.denoiser.schedule, Discrete)
        return self.fresh() * (math.hypot(1, sigma) if discrete else sigma)

    def clean(self, noisy: Tensor, sigma: float) -> Tensor:
        return self.denoiser.bounded(self.denoiser.clean(noisy, sigma, self.condition))

    def innocent(self, noisy: Tensor, sigma: float) -> Tensor:
        """The clean estimate of a model that does not know the training images."""
        if self.base is None:
            return transposed(self.clean(transposed(noisy), sigma))
        condition = self.base.condition(self.prompts)
        return self.base.bounded(self.base.clean(noisy, self.base.schedule.nearest(sigma), condition))

    def stepped(self, noisy: Tensor, clean: Tensor, sigma: float, lower: float, eta: float) -> Tensor:
        mean = step(noisy, clean, sigma, lower, eta)
        return mean + eta * fresh_noise(sigma, lower) * self.fresh() if eta and lower else mean


def ddim(drawing: Drawing, noisy: Tensor, levels: Sequence[float], eta: float = 0) -> Tensor:
    for sigma, lower in pairwise(levels):
        noisy = drawing.stepped(noisy, drawing.clean(noisy, sigma), sigma, lower, eta)
    return noisy


def ddpm(drawing: Drawing, noisy: Tensor, levels: Sequence[float]) -> Tensor:
    denoiser = drawing.denoiser
    for sigma, lower in pairwise(levels):
        clean, learned = denoiser.estimate(noisy, sigma, drawing.condition)
        noisy = step(noisy, denoiser.bounded(clean), sigma, lower, eta=1)
        if lower:
            noisy = noisy + ancestral_spread(denoiser.schedule.variance, sigma, lower, learned) * drawing.fresh()
    return noisy


def transposed(images: Tensor) -> Tensor:
    """A view that keeps an image's smoothness and colours but is unlikely to have been trained on. It undoes itself."""
    return images.mT if images.shape[-1] == images.shape[-2] else images.flip(-2)


def survives_rounding(drawing: Drawing) -> bool:
    """Whether bfloat16 leaves the model's estimates as they are, on rough samples of its own."""
    denoiser = drawing.denoiser.exact()
    *levels, _ = denoiser.schedule.grid(4)
    noisy = ddim(replace(drawing, denoiser=denoiser), drawing.start(levels[0]), levels)
    exact, rounded = (
        replace(denoiser, reduced=reduced).noise(noisy, levels[-1], drawing.condition) for reduced in (False, True)
    )
    return bool((exact - rounded).norm() < ROUNDING * exact.norm())
