"""Choose the records to grade: leave overlap out, and sample large sets."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attacks.arrays import Hashes, Ints, Mask, find_sorted, scramble
from attacks.pool import Draw, Pool
from seepage.errors import InputError
from seepage.schemas.jobs import UPDATE_ROLES, SetRole
from seepage.schemas.reports import LeftOut

# A class is rare if it has under half of an even share, and the sample would hold fewer records than this.
RARE_RECORDS = 5000


@dataclass(frozen=True)
class RecordSet:
    """One dataset in one role. Every array has one entry per row of the file."""

    role: SetRole
    name: str
    fingerprints: Hashes
    labels: Ints | None = None
    subjects: Hashes | None = None
    groups: NDArray[Any] | None = None
    answered: Mask | None = None
    """Which rows the models can answer for, where that is not all of them."""
    earlier: Mask | None = None
    """Which rows the previous version was trained on. They were not added, and are no non-members."""


@dataclass(frozen=True)
class Selection:
    sets: Sequence[RecordSet]
    pool: Pool
    shared_rows: list[Ints]
    """For each set, the rows left out because they are on both sides."""

    def in_role(self, role: SetRole) -> Mask:
        return np.array([part.role == role for part in self.sets])[self.pool.source]

    @property
    def left_out(self) -> list[LeftOut]:
        return [
            LeftOut(
                role=records.role,
                dataset=records.name,
                in_both_sets=len(shared),
                unanswered=0 if records.answered is None else int((~records.answered).sum()),
            )
            for records, shared in zip(self.sets, self.shared_rows, strict=True)
        ]


def rare_quota(class_counts: Ints, limit: int) -> Ints:
    """For each class, how many records to take whether or not the uniform sample holds them."""
    total, present = class_counts.sum(), class_counts > 0
    rare = present & (class_counts < total / (2 * present.sum())) & (class_counts * limit / total < RARE_RECORDS)
    return np.where(rare, np.minimum(class_counts, limit // max(rare.sum(), 1)), 0)


def select(sets: Sequence[RecordSet], *, limit: int, seed: int) -> Selection:
    """Choose the records to grade. The non-members are the last set."""
    *trained, outside = sets
    shared = [_shared(records, outside) for records in trained]
    shared.append(np.any([_shared(outside, records) for records in trained], axis=0))
    if outside.earlier is not None:
        shared[-1] |= outside.earlier
    for position, records in enumerate(trained):
        if records.earlier is not None:
            shared[position] &= ~records.earlier
    parts = [
        _sample(index, records, _usable(records, both), limit, seed)
        for index, (records, both) in enumerate(zip(sets, shared, strict=True))
    ]
    added = [part for part, records in zip(parts, sets, strict=True) if records.role in UPDATE_ROLES]
    for update, part in enumerate(added):
        part.update[:] = update
    if added:
        # Each non-member faces one update, in the proportions of the added records, so that which pair of
        # versions scores a record says nothing about its membership.
        edges = np.cumsum([part.core.sum() for part in added])
        draw = scramble(parts[-1].unit, seed, Draw.UPDATE) % np.uint64(edges[-1])
        parts[-1].update[:] = np.searchsorted(edges, draw.astype(np.int64), side="right")
    pool = Pool(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Pool)))
    return Selection(sets, pool, [np.flatnonzero(both) for both in shared])


def _shared(records: RecordSet, other: RecordSet) -> Mask:
    shared = _isin(records.fingerprints, other.fingerprints)
    if records.subjects is not None and other.subjects is not None:
        shared |= _isin(records.subjects, other.subjects)
    return shared


def _isin(values: Hashes, others: Hashes) -> Mask:
    # Several times faster than np.isin on millions of hashes.
    return find_sorted(np.sort(others), values) >= 0


def _usable(records: RecordSet, shared: Mask) -> Ints:
    if records.earlier is not None:
        shared = shared | records.earlier
    if shared.all():
        raise InputError(
            f"Every record or subject of '{records.name}' is among both the training records and the "
            "non-members, so nothing is left to compare. Use non-members that the model never saw, split by "
            "subject where records have one."
        )
    rows = np.flatnonzero(~shared if records.answered is None else ~shared & records.answered)
    if not len(rows):
        raise InputError(
            f"The snapshot holds no answer for any record of '{records.name}'. "
            "Name that dataset in `snapshot.datasets` when the snapshot is taken."
        )
    return rows


def _sample(index: int, records: RecordSet, rows: Ints, limit: int, seed: int) -> Pool:
    core = np.ones(len(rows), dtype=bool)
    if len(rows) > limit:
        rows = rows[np.argsort(scramble(records.fingerprints[rows], seed, Draw.SAMPLE))]
        core[limit:] = False
        keep = core.copy()
        if records.labels is not None:
            labels = records.labels[rows]
            quota = rare_quota(np.bincount(labels), limit)
            for label in np.flatnonzero(quota):
                keep[np.flatnonzero(labels == label)[: quota[label]]] = True
        order = np.argsort(rows[keep])
        rows, core = rows[keep][order], core[keep][order]
    count = len(rows)
    return Pool(
        source=np.full(count, index),
        row=rows,
        member=np.full(count, records.role != "non_member"),
        label=np.full(count, -1) if records.labels is None else records.labels[rows],
        fingerprint=records.fingerprints[rows],
        unit=(records.fingerprints if records.subjects is None else records.subjects)[rows],
        group=np.full(count, "", dtype=object) if records.groups is None else records.groups[rows],
        update=np.full(count, -1),
        core=core,
    )
