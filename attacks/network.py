"""A differentiable classifier, whatever file it came from."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from attacks.arrays import Floats

# `dropout` is training in which records stay independent: batch norm keeps its stored statistics.
Mode = Literal["eval", "dropout", "train"]
Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Network:
    parameters: dict[str, Tensor]
    """What gradients change. Tied weights appear once."""
    buffers: dict[str, Tensor]
    forward: Callable[[Tensor, Tensors, Mode], Tensor]
    """(inputs, parameters and buffers, mode) -> logits (records, classes). `train` updates the buffers in place."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.parameters | self.buffers

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.parameters.values())

    @property
    def diverged(self) -> bool:
        """Whether its weights are so large that their squares overflow, or are not numbers at all."""
        return not all(weight.abs().max() < 1e6 for weight in self.parameters.values())

    def flattened(self) -> Floats:
        return torch.cat([tensor.flatten().double() for tensor in self.tensors.values()]).cpu().numpy()

    def unflattened(self, values: Floats) -> Self:
        own = self.tensors
        pieces = torch.as_tensor(values).split([tensor.numel() for tensor in own.values()])
        return self.holding({name: piece.view(own[name].shape) for name, piece in zip(own, pieces, strict=True)})

    def __call__(self, inputs: Tensor, mode: Mode = "eval") -> Tensor:
        return self.forward(inputs, self.tensors, mode)

    def holding(self, tensors: Tensors) -> Self:
        """The same network with those of `tensors` that fit it."""

        def swapped(own: Tensors) -> dict[str, Tensor]:
            return {name: tensors[name].to(kept) if _fits(tensors, name, kept) else kept for name, kept in own.items()}

        return replace(self, parameters=swapped(self.parameters), buffers=swapped(self.buffers))

    def shared_with(self, other: "Network") -> list[str]:
        """The parameters that have the same name and shape in both."""
        return [name for name, weight in self.parameters.items() if _fits(other.parameters, name, weight)]

    def halfway_from(self, other: "Network") -> Self:
        theirs = self.holding(other.tensors).tensors
        return self.holding(
            {name: (own + theirs[name]) / 2 for name, own in self.tensors.items() if own.is_floating_point()}
        )


def _fits(tensors: Tensors, name: str, own: Tensor) -> bool:
    return name in tensors and tensors[name].shape == own.shape


def as_logits(scores: Tensor, *, probabilities: bool = False) -> Tensor:
    """(records, classes), from any of the shapes in which a network scores them."""
    scores = scores if scores.ndim == 2 else scores.reshape(len(scores), -1)
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], dim=1)
    return scores.clamp(min=1e-30).log() if probabilities else scores


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """The log-odds of the true class. The loss is softplus(-margin), so their gradients differ only in length."""
    own = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    return logits.gather(1, labels[:, None])[:, 0] - logits.masked_fill(own, -torch.inf).logsumexp(1)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Dropout takes no generator, so the global ones are seeded for the block, and then put back."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield
