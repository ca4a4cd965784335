"""What an attack may ask about the records that it scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from attacks.arrays import Floats, Ints
from attacks.pool import Pool

if TYPE_CHECKING:
    from torch import Tensor

# The first columns of a record's features sum up the whole record, such as its contrast or its length.
SUMMARY_COLUMNS = 8


class View(Protocol):
    """A change to a batch of images (records, channels, height, width). Its `repr` is its cache key."""

    def __call__(self, images: "Tensor") -> "Tensor": ...


class Signals(Protocol):
    """The models' answers, and a description of each record. `positions` index the pool, in rising order."""

    @property
    def device(self) -> str: ...

    def log_probs(self, version: int, positions: Ints, views: Sequence[View | None] = (None,)) -> list[Floats]:
        """(records, classes) in float64 for each view, from one version. The oldest version is 0."""

    def features(self, positions: Ints) -> Floats:
        """(records, features) in float32, computed without any model. A missing value is NaN."""


@dataclass(frozen=True)
class Evidence:
    """One set of training records together with the non-members."""

    pool: Pool
    positions: Ints
    signals: Signals
    latest: int
    """The index of the audited version."""
    seed: int

    @cached_property
    def log_probs(self) -> Floats:
        """(records, classes) from the audited version."""
        return self.signals.log_probs(self.latest, self.positions)[0]

    @cached_property
    def around_update(self) -> tuple[Floats, Floats]:
        """Log-probabilities before and after the update that each record is tested against."""
        before: list[Floats] = []
        after: list[Floats] = []
        for update in range(self.latest):
            positions = self.positions[self.pool.update == update]
            if len(positions):
                before += self.signals.log_probs(update, positions)
                after += self.signals.log_probs(update + 1, positions)
        order = np.argsort(np.argsort(self.pool.update, kind="stable"))
        return np.concatenate(before)[order], np.concatenate(after)[order]

    def viewed(self, views: Sequence[View], index: Ints) -> list[Floats]:
        """The audited version's log-probabilities for some of the records, under each view."""
        return self.signals.log_probs(self.latest, self.positions[index], views)

    def features(self, index: Ints) -> Floats:
        return self.signals.features(self.positions[index])
