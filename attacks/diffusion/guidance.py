"""MGE's sampler, in the paper's order.

R      a membership error of a clean image: lower means member
f      sigmoid(-(R - tau) / phi)
x0     the one-step estimate of the clean image
e_hat  e - s * sigma * mean over the views of grad log f(view(x0)), so x0 moves by s * sigma^2 * that gradient
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from attacks.diffusion.denoiser import Condition
from attacks.diffusion.errors import Error, denoising_error, proximal_error, round_trip_error
from attacks.diffusion.options import SECMI_SIGMA
from attacks.diffusion.sampling import Drawing, transposed
from attacks.diffusion.schedule import Discrete, step
from attacks.diffusion.views import augmented

if TYPE_CHECKING:
    from attacks.methods.mge import MgeOptions

# The step of a finite difference, as a share of the noise level.
DIFFERENCE = 0.01
LINEAR = Discrete.of(np.linspace(1e-4, 0.02, 1000), "epsilon")


@dataclass(frozen=True)
class Guide:
    drawing: Drawing
    options: "MgeOptions"

    def sample(self) -> Tensor:
        """One chain down to the branching, and from there each candidate with its own noise."""
        count, branches = len(self.drawing.noise), self.options.branches
        guide = replace(self, drawing=self.drawing.take(range(0, count, branches)))
        noisy = guide.drawing.start(self._levels[0])
        for position, sigma, lower, guided in self._steps():
            if position <= self.options.branch_at and len(noisy) < count:
                guide, noisy = self, noisy.repeat_interleave(branches, 0)[:count]
            if guided and self.options.strength:
                clean, slope = guide.clean_and_slope(noisy, sigma)
                clean = self.drawing.denoiser.bounded(clean + self.options.strength * sigma**2 * slope)
            else:
                clean = guide.drawing.clean(noisy, sigma)
            if guided and self.options.repulsion:
                clean = clean + self.options.repulsion * _away_from_others(clean, 1 if guide is not self else branches)
            noisy = guide.drawing.stepped(noisy, clean, sigma, lower, eta=1)
        return noisy if len(noisy) == count else noisy.repeat_interleave(branches, 0)[:count]

    def calibrate(self) -> dict[str, float]:
        """From unguided chains: tau and phi from the spread of R, and the s that moves x0 by `push`."""
        drawing, options, states = self.drawing, self.options, []
        noisy = drawing.start(self._levels[0])
        for _, sigma, lower, guided in self._steps():
            clean = drawing.clean(noisy, sigma)
            states += [(noisy, sigma, clean)] if guided else []
            noisy = drawing.stepped(noisy, clean, sigma, lower, eta=1)
        if not states:
            return {"threshold": 0, "temperature": 1, "strength": 0}
        states = states[:: max(len(states) // 3, 1)]
        errors = torch.cat([self._errors(clean, drawing.condition, *self.draws()) for *_, clean in states])
        # A member is an outlier among plain samples, so the threshold is below nearly all of them.
        found = {"threshold": float(errors.quantile(0.02)), "temperature": max(float(errors.std()), 1e-6)}
        found |= options.model_dump(include=set(found), exclude_none=True)
        fitted = replace(self, options=options.model_copy(update=found))
        moves = [sigma**2 * fitted.clean_and_slope(noisy, sigma)[1] for noisy, sigma, _ in states]
        return found | {"strength": options.push / max(float(torch.cat(moves).square().mean().sqrt()), 1e-9)}

    def clean_and_slope(self, noisy: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        """x0, and the gradient of the mean log f with respect to `noisy`."""
        denoiser, draws = self.drawing.denoiser, self.draws()
        rows = (self.drawing.condition, *draws)
        if self.options.directions:
            slope = torch.zeros_like(noisy)
            for _ in range(self.options.directions):
                move = DIFFERENCE * sigma * (direction := self.drawing.fresh())
                ahead, behind = (self.log_f(noisy + sign * move, sigma, *rows)[1] for sign in (1, -1))
                slope += (ahead - behind)[:, None, None, None] / (2 * DIFFERENCE * sigma) * direction
            return denoiser.clean(noisy, sigma, rows[0]), slope / self.options.directions

        def both(noisy: Tensor, *rows: Tensor) -> Tensor:
            with torch.enable_grad():
                clean, log_f = self.log_f(noisy := noisy.detach().requires_grad_(), sigma, *rows)
                return torch.stack([clean.detach(), torch.autograd.grad(log_f.sum(), noisy)[0]], dim=1)

        clean, slope = denoiser.in_batches(both, noisy, *rows, cost=max(self.options.views, 1) * 2).unbind(1)
        return clean, slope

    def log_f(
        self, noisy: Tensor, sigma: float, condition: Condition, views: Tensor, probe: Tensor
    ) -> tuple[Tensor, Tensor]:
        """x0, and each sample's mean log f."""
        denoiser, options = self.drawing.denoiser, self.options
        assert options.threshold is not None and options.temperature is not None
        final = first = denoiser.clean(noisy, sigma, condition)
        levels = [denoiser.schedule.nearest(sigma * share) for share in np.linspace(1, 0, options.estimate + 1)[:-1]]
        for higher, lower in pairwise(levels):
            noisy = step(noisy, final, higher, lower)
            final = denoiser.clean(noisy, lower, condition)
        errors = self._errors(final, condition, views, probe).view(-1, len(noisy))
        return first, logsigmoid((options.threshold - errors) / options.temperature).mean(0)

    def _errors(self, clean: Tensor, condition: Condition, views: Tensor, probe: Tensor) -> Tensor:
        """R of every view, in one call of the denoiser for each of its steps."""
        images = augmented(clean, views, self.options.view_strength)
        if self.options.relative:
            images = torch.cat([images, transposed(images)])
        copies = len(images) // len(clean)
        errors = self._error(
            self.drawing.denoiser.exact(), images, torch.cat([condition] * copies), torch.cat([probe] * copies)
        )
        return torch.sub(*errors.log().chunk(2)) if self.options.relative else errors

    def draws(self) -> tuple[Tensor, Tensor]:
        return self.drawing.noise.uniform(self.options.views, 3), self.drawing.fresh()

    def _steps(self) -> Iterator[tuple[float, float, float, bool]]:
        """Each step's position from 1 to 0, its two levels, and whether it is guided."""
        steps, options = len(self._levels) - 1, self.options
        stride = max(round(steps * options.guide_every), 1)
        for left, (sigma, lower) in zip(range(steps, 0, -1), pairwise(self._levels), strict=True):
            linear = int(np.searchsorted(LINEAR.sigmas, LINEAR.nearest(sigma)) + 1) / len(LINEAR.sigmas)
            position = linear if options.by_noise else left / steps
            within = options.guide_until <= position <= options.guide_from
            yield position, sigma, lower, within and left % stride == 0

    @cached_property
    def _levels(self) -> list[float]:
        return self.drawing.denoiser.schedule.grid(self.options.steps)

    @property
    def _error(self) -> Error:
        assert self.options.sigma is not None
        if self.options.score == "secmi":
            return partial(round_trip_error, sigma=SECMI_SIGMA)
        return partial(proximal_error if self.options.score == "pia" else denoising_error, sigma=self.options.sigma)


def _away_from_others(clean: Tensor, siblings: int) -> Tensor:
    """De-duplication: a push from each other chain of the batch, which fades with its distance."""
    flat, chain = clean.flatten(1), torch.arange(len(clean), device=clean.device) // siblings
    squares, others = torch.cdist(flat, flat).square(), chain[:, None] != chain
    if not others.any():
        return torch.zeros_like(clean)
    weights = torch.exp(-8 * squares / squares[others].median().clamp(min=1e-12)) * others
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1)
    return (weights.sum(1, keepdim=True) * flat - weights @ flat).view_as(clean)
