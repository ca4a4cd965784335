"""The records that an audit grades, and the random splits of them."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from attacks.arrays import Hashes, Ints, Mask, scramble


class Draw(IntEnum):
    SAMPLE = 0
    FOLD = 1
    UPDATE = 2
    ANCHOR = 3
    BLOCK = 4
    REFERENCE = 5
    VALIDATION = 6
    CLIENT = 7
    CONTROL = 8


@dataclass(frozen=True)
class Pool:
    """One entry per record, in the order of the sets and then of their rows."""

    source: Ints
    """The index of the record's set."""
    row: Ints
    member: Mask
    label: Ints
    """-1 without labels."""
    fingerprint: Hashes
    unit: Hashes
    """Records that share a unit are not independent: one subject, or else copies of one record."""
    group: NDArray[Any]
    """Empty text without a group."""
    update: Ints
    """The update, from 0, that the record is tested against. -1 for records of `members`."""
    core: Mask
    """In the uniform sample. The rest complete rare classes, and count only within their class."""

    def __len__(self) -> int:
        return len(self.row)

    def take(self, index: Ints | Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def folds(self, seed: int, count: int) -> Hashes:
        """A random split, numbered from 0, that keeps each unit in one fold."""
        return (scramble(self.unit, seed, Draw.FOLD) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)

    def halves(self, seed: int) -> Mask:
        return self.folds(seed, 2) == 1

    def anchors(self, among: Mask, most: int, seed: int) -> Ints:
        """Up to `most` random records of `among`, no two from one unit."""
        candidates = np.flatnonzero(among)
        _, first = np.unique(scramble(self.unit[candidates], seed, Draw.ANCHOR), return_index=True)
        return candidates[first[:most]]

    def with_drawn_groups(self, seed: int) -> Self:
        """Give each non-member that has no group that of a random member of its class.

        Which client's uploads a record is looked for in then says nothing about its membership.
        """
        group, draws = self.group.copy(), scramble(self.unit, seed, Draw.CLIENT)
        lacking = ~self.member & (group == "")
        for label in np.unique(self.label[lacking]):
            alike = self.member & (self.label == label)
            theirs, own = np.sort(group[alike if alike.any() else self.member]), lacking & (self.label == label)
            group[own] = theirs[draws[own] % np.uint64(len(theirs))]
        return replace(self, group=group)

    def distinct(self) -> Ints:
        """All records but those of `members` that an update's set holds too."""
        changed = self.member & (self.update >= 0)
        return np.flatnonzero(changed | ~np.isin(self.fingerprint, self.fingerprint[changed]))
