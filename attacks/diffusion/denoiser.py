"""What every diffusion model becomes: an estimate of the clean sample, from a noisy one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from attacks.diffusion.schedule import Schedule
from attacks.hardware import out_of_memory

# What each sample of a batch is conditioned on: class numbers or text embeddings. It has no columns if nothing.
Condition = Tensor


@dataclass
class Meter:
    """Shared by every view of one denoiser."""

    usual: int
    """Samples in one call of the network."""
    fitting: int | None = None
    """Half as many as last ran out of memory."""
    calls: int = 0
    """Samples passed through the network. One with a backward pass counts twice."""

    @property
    def batch(self) -> int:
        return self.fitting or self.usual


@dataclass(frozen=True)
class Latents:
    """Between images in [-1, 1] and the space that a latent model works in."""

    encode: Callable[[Tensor], Tensor]
    decode: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Denoiser:
    network: Callable[[Tensor, Tensor, Condition], Tensor]
    """Of the scaled input, the time of each sample, and the condition."""
    schedule: Schedule
    shape: tuple[int, ...]
    """Of one sample, in the space that the model works in."""
    device: str
    meter: Meter = field(default_factory=lambda: Meter(64))
    embed: Callable[[Sequence[str]], Condition] | None = None
    """From prompts, or from class numbers as text."""
    latents: Latents | None = None
    guidance: float = 1
    """Classifier-free, against the empty prompt. At 1 there is none."""
    reduced: bool = False
    """Whether the network runs in bfloat16."""

    def condition(self, prompts: Sequence[str]) -> Condition:
        return self.embed(prompts) if self.embed else torch.empty(len(prompts), 0, device=self.device)

    def exact(self) -> Self:
        """For scores, which need float32 and the model's own density."""
        return replace(self, guidance=1, reduced=False)

    def estimate(self, noisy: Tensor, sigma: float, condition: Condition) -> tuple[Tensor, Tensor | None]:
        """The clean sample, and the variance if the model learns one. `sigma` must be one of the schedule's."""
        output = self.schedule.clean(lambda scaled, time: self._guided(scaled, time, condition), noisy, sigma)
        channels = noisy.shape[1]
        return output[:, :channels], output[:, channels:] if output.shape[1] > channels else None

    def clean(self, noisy: Tensor, sigma: float, condition: Condition) -> Tensor:
        return self.estimate(noisy, sigma, condition)[0]

    def noise(self, noisy: Tensor, sigma: float, condition: Condition) -> Tensor:
        return (noisy - self.clean(noisy, sigma, condition)) / sigma

    def bounded(self, clean: Tensor) -> Tensor:
        return clean if self.latents else clean.clamp(-1, 1)

    def encoded(self, images: Tensor) -> Tensor:
        return self.in_batches(self.latents.encode, images) if self.latents else images

    def decoded(self, samples: Tensor) -> Tensor:
        return (self.in_batches(self.latents.decode, samples) if self.latents else samples).clamp(-1, 1)

    def in_batches(self, work: Callable[..., Tensor], *columns: Tensor, cost: int = 1) -> Tensor:
        """`work` on as many rows at a time as fit, where each row takes the room of `cost` samples."""
        parts: list[Tensor] = []
        done = 0
        while done < len(columns[0]):
            size = min(max(self.meter.batch // cost, 1), len(columns[0]) - done)
            try:
                parts.append(work(*(column[done : done + size] for column in columns)))
                done += size
            except (MemoryError, RuntimeError) as error:
                if size == 1 or not out_of_memory(error):
                    raise
                self.meter.fitting = size // 2 * cost
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _guided(self, scaled: Tensor, time: float, condition: Condition) -> Tensor:
        if self.guidance == 1:
            return self._run(scaled, time, condition)
        both = torch.cat([self.condition([""]).expand_as(condition), condition])
        plain, prompted = self._run(scaled.repeat(2, 1, 1, 1), time, both).chunk(2)
        return torch.lerp(plain, prompted, self.guidance)

    def _run(self, scaled: Tensor, time: float, condition: Condition) -> Tensor:
        def call(scaled: Tensor, condition: Condition) -> Tensor:
            times = torch.full((len(scaled),), time, device=scaled.device)
            with torch.autocast(scaled.device.type, torch.bfloat16, enabled=self.reduced):
                output = self.network(scaled, times, condition).to(scaled.dtype)
            self.meter.calls += len(scaled) * (1 + output.requires_grad)
            return output

        return self.in_batches(call, scaled, condition)
