"""Which records each reference model is trained on. No choice here looks at whether a record is a member."""

from dataclasses import dataclass

import numpy as np

from attacks.arrays import Ints, Mask, scramble
from attacks.pool import Draw, Pool

MOST_FOLDS = 8


@dataclass(frozen=True)
class Course:
    seed: int
    first: Ints | None
    """The records that it is first trained on. None to start as the audit's oldest version."""
    added: Ints | None = None
    """The records of an update that follows."""

    def inside(self, pool: Pool) -> Mask:
        trained = np.concatenate([part for part in (self.first, self.added) if part is not None])
        return np.isin(pool.unit, pool.unit[trained])


def reference_courses(pool: Pool, *, size: int, count: int, seed: int, as_updates: bool) -> list[Course]:
    """Each group of references shares the records out, in folds of about `size`: two, unless that is too many each.

    So every record is inside equally often, and a longer list starts with the shorter one.
    """
    folds = int(np.clip(round(len(pool.distinct()) / size), 2, MOST_FOLDS))
    courses = []
    for number in range(count):
        if number % folds == 0:
            parts = np.array_split(_shuffled(pool, seed, number // folds + 1), folds)
            parts = _whole_units(pool, parts)
        own, own_seed = parts[number % folds][: 2 * size], seed * 2**16 + number + 1
        courses.append(Course(own_seed, None, own) if as_updates else Course(own_seed, own))
    return courses


def rehearsal_course(pool: Pool, *, size: int | None, added: int, seed: int) -> tuple[Course, Ints]:
    """An update of `added` records to a model of `size` others, and the records to grade it on."""
    order = _shuffled(pool, seed, 0)
    added = min(added, len(order) // (3 if size else 2))
    edge = min(size or 0, len(order) - 2 * added)
    first, update, others = _whole_units(pool, np.split(order, [edge, edge + added]))
    return Course(seed * 2**16, first if size else None, update), np.sort(np.r_[update, others])


def _shuffled(pool: Pool, seed: int, round_number: int) -> Ints:
    """In an order that keeps units together, and does not depend on the order of the rows."""
    records = pool.distinct()
    draw = scramble(scramble(pool.unit[records], round_number, Draw.REFERENCE), seed, Draw.REFERENCE)
    return records[np.lexsort((pool.label[records], pool.fingerprint[records], draw))]


def _whole_units(pool: Pool, parts: list[Ints]) -> list[Ints]:
    """Move each cut back to the start of the unit that it falls in."""
    order = np.concatenate(parts)
    starts = np.flatnonzero(np.r_[True, pool.unit[order[1:]] != pool.unit[order[:-1]]])
    cuts = np.cumsum([len(part) for part in parts[:-1]])
    return np.split(order, starts[np.searchsorted(starts, cuts, side="right") - 1])
