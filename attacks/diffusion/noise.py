"""Random numbers with a stream for each record or candidate, so that no result depends on the batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Noise:
    streams: Sequence[np.random.Generator]
    device: str

    @classmethod
    def of(cls, seed: int, names: Iterable[int], device: str) -> Self:
        return cls([np.random.default_rng([seed, name]) for name in names], device)

    def __len__(self) -> int:
        return len(self.streams)

    def normal(self, *shape: int) -> Tensor:
        """(streams, *shape)."""
        return self._tensor([stream.standard_normal(shape, dtype=np.float32) for stream in self.streams])

    def uniform(self, *shape: int) -> Tensor:
        """(streams, *shape), in [-1, 1]."""
        return 2 * self._tensor([stream.random(shape, dtype=np.float32) for stream in self.streams]) - 1

    def take(self, index: Iterable[int]) -> Self:
        return type(self)([self.streams[position] for position in index], self.device)

    def _tensor(self, rows: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(rows)).to(self.device)
