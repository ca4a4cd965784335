"""An audit's records as tensors that its networks take."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attacks.arrays import Floats, Ints, log_softmax
from attacks.evidence import View
from attacks.network import Network
from attacks.pile import Pile

# Inputs in a batch of queries. A token becomes hundreds of values, so a CPU takes only a few texts.
BATCH_VALUES = {"cpu": 2**18, "cuda": 2**22}
MOST_TEXTS = 32


@dataclass(frozen=True)
class Corpus:
    inputs: Tensor
    """On the device if they fit, and otherwise mapped from a file."""
    labels: Tensor
    """On the device."""
    alter: Callable[[Tensor, View], Tensor]
    """Applies a view to a batch, in the layout that the network takes."""

    @property
    def device(self) -> torch.device:
        return self.labels.device

    def read(self, index: Tensor | Ints, view: View | None = None) -> Tensor:
        batch = self.inputs.index_select(0, torch.as_tensor(index, device=self.inputs.device)).to(self.device)
        return batch if view is None else self.alter(batch, view)

    def batches(self, positions: Ints, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs and labels."""
        return ((self.read(index), self.labels[index]) for index in torch.as_tensor(positions).split(size))

    def log_probs(self, network: Network, view: View | None = None, positions: Ints | None = None) -> Floats:
        """By default for every record."""
        size = max(BATCH_VALUES[self.device.type] // self.inputs[0].numel(), 8)
        size = size if self.inputs.is_floating_point() or self.labels.is_cuda else min(size, MOST_TEXTS)
        batches = self.batches(np.arange(len(self.labels)) if positions is None else positions, size)
        logits = Pile[Tensor](torch.cat)
        with torch.no_grad():
            for batch, _ in batches:
                logits.append(network(batch if view is None else self.alter(batch, view)).cpu())
        return log_softmax(logits.whole().double().numpy())


@dataclass(frozen=True)
class StreamedCorpus(Corpus):
    """For passes over records that are too many to hold. `inputs` is only the first of them."""

    stream: Callable[[Ints, int], Iterator[Tensor]]
    """The records at rising positions, in batches of at most a size."""

    def read(self, index: Tensor | Ints, view: View | None = None) -> Tensor:
        batch = torch.cat([inputs for inputs, _ in self.batches(np.asarray(index), len(index))])
        return batch if view is None else self.alter(batch, view)

    def batches(self, positions: Ints, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        for rising in np.split(positions, np.flatnonzero(np.diff(positions) <= 0) + 1):
            for inputs in self.stream(rising, size):
                yield inputs.to(self.device), self.labels[rising[: len(inputs)]]
                rising = rising[len(inputs) :]
