"""Diffusion models, and the encoders through which their copies are matched."""

import time
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from attacks.diffusion.denoiser import Denoiser
from attacks.diffusion.matching import Pixels, Points
from attacks.diffusion.noise import Noise
from attacks.diffusion.options import PIXEL_SIGMA
from models_registry.data.records import Batch
from models_registry.feed import Feed
from models_registry.preparing import channels_first, prepare
from models_registry.target import NonClassifier
from seepage.errors import InputError, explaining
from seepage.schemas.models import DiffusionInfo, ModelInfo

# The values in one call of the network. On a processor, more would no longer fit its cache.
CALL_VALUES = {"cpu": 2**15 + 2**14, "cuda": 2**20}


def usual_batch(shape: tuple[int, ...], device: str) -> int:
    return max(min(CALL_VALUES[device] // int(np.prod(shape)), 1024), 2)


class DiffusionTarget(NonClassifier):
    denoiser: Denoiser
    conditioning: str = "none"
    size: int
    """The number of weights."""
    without_adapter: Denoiser | None = None

    def describe(self) -> ModelInfo:
        denoiser = self.denoiser
        count, sigma = min(denoiser.meter.batch, 16), denoiser.schedule.nearest(PIXEL_SIGMA)
        with explaining("The model fails on a trial batch", "Check that it runs where it was made."), torch.no_grad():
            noisy = Noise.of(0, range(count), denoiser.device).normal(*denoiser.shape)
            condition = denoiser.condition(["0"] * count)
            first, started = denoiser.clean(noisy, sigma, condition), time.perf_counter()
            second, seconds = denoiser.clean(noisy, sigma, condition), time.perf_counter() - started
        if first.shape != noisy.shape or not first.isfinite().all():
            raise InputError("The model must return a finite image of the shape that it is given.")
        if not torch.allclose(first, second, atol=1e-4):
            raise InputError("The model gives different outputs for the same input. Export it after `model.eval()`.")
        kind = DiffusionInfo(
            conditioning=self.conditioning,
            latent=denoiser.latents is not None,
            adapted=self.without_adapter is not None,
        )
        return ModelInfo(
            format=self.format,
            inputs=self.inputs,
            output="images",
            classes=self.classes,
            class_count=len(self.classes) if self.classes else None,
            seconds_per_record=seconds / count,
            diffusion=kind,
        )

    def pictures(self, batch: Batch, feed: Feed) -> torch.Tensor:
        """Records as (images, channels, height, width) in [-1, 1]. Integers are pixels, and floats stay as they are."""
        assert feed.picture is not None
        array: NDArray[Any] = prepare(batch, feed, self) if isinstance(batch, list) else batch
        values = torch.tensor(array, dtype=torch.float32, device=self.denoiser.device)
        return channels_first(values if array.dtype.kind == "f" else values / 127.5 - 1, feed.picture)

    def class_numbers(self, prompts: Any) -> torch.Tensor:
        return torch.tensor(list(map(int, prompts)), device=self.denoiser.device)


class Encoder(NonClassifier):
    @abstractmethod
    def embed(self, pixels: Pixels) -> Points: ...
