"""How badly a denoiser restores a sample. It restores a member better, so lower means member.

Each function takes samples (N, C, H, W), and gives (N,) with a gradient. `probe` is standard noise of the same shape.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from torch import Tensor
from torch.linalg import vector_norm

from attacks.diffusion.denoiser import Condition, Denoiser
from attacks.diffusion.schedule import Discrete, step

Error = Callable[[Denoiser, Tensor, Condition, Tensor], Tensor]


def denoising_error(
    denoiser: Denoiser, samples: Tensor, condition: Condition, probe: Tensor, *, sigma: float
) -> Tensor:
    """The training loss at one level."""
    sigma = denoiser.schedule.nearest(sigma)
    return (probe - denoiser.noise(samples + sigma * probe, sigma, condition)).square().flatten(1).mean(1)


def proximal_error(
    denoiser: Denoiser,
    samples: Tensor,
    condition: Condition,
    probe: Tensor,
    *,
    sigma: float,
    norm: float = 4,
    normalised: bool = False,
) -> Tensor:
    """PIA: the same with the noise that the model itself sees in the clean sample. `normalised` is PIAN."""
    faintest, sigma = denoiser.schedule.faintest, denoiser.schedule.nearest(sigma)
    # A discrete model's network is given the sample unscaled.
    scale = math.hypot(1, faintest) if isinstance(denoiser.schedule, Discrete) else 1
    seen = denoiser.noise(samples * scale, faintest, condition)
    if normalised:
        seen = seen * math.sqrt(2 / math.pi) / seen.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-12)
    return vector_norm((seen - denoiser.noise(samples + sigma * seen, sigma, condition)).flatten(1), norm, dim=1)


def round_trip_error(
    denoiser: Denoiser, samples: Tensor, condition: Condition, probe: Tensor, *, sigma: float, steps: int = 10
) -> Tensor:
    """SecMI: invert by DDIM to one step short of `sigma`, go up and down that step, and measure the drift."""
    schedule = denoiser.schedule
    if isinstance(schedule, Discrete):
        last = max(int(np.searchsorted(schedule.sigmas, schedule.nearest(sigma))), steps)
        levels = schedule.sigmas[np.linspace(0, last, steps + 1).round().astype(int)].tolist()
        samples = samples * math.hypot(1, levels[0])
    else:
        levels = np.linspace(schedule.faintest, sigma, steps + 1).tolist()

    def moved(noisy: Tensor, start: float, end: float) -> Tensor:
        return step(noisy, denoiser.clean(noisy, start, condition), start, end)

    for start, end in pairwise(levels[:-1]):
        samples = moved(samples, start, end)
    back = moved(moved(samples, *levels[-2:]), levels[-1], levels[-2])
    return (back - samples).square().flatten(1).sum(1) / (1 + levels[-2] ** 2)
