"""The subsets of records within which a leak can hide from the overall figures."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from attacks.arrays import Floats, Ints, Mask
from attacks.grading.roc import Roc, Sizes
from attacks.pool import Pool

By = Literal["class", "group", "update"]


@dataclass(frozen=True, eq=False)
class Slice:
    by: By | None
    """None for all records."""
    name: str
    index: Ints
    member: Mask
    sizes: Sizes

    def roc(self, scores: Floats, inflation: float) -> Roc:
        return Roc.of(scores[self.index], self.member, self.sizes, inflation)

    @property
    def place(self) -> str:
        return "overall" if self.by is None else f"in {self.by} '{self.name}'"


def slices(pool: Pool, classes: list[str], *, by_update: bool, seed: int) -> list[Slice]:
    """All records first, then each class, group and update that has records on both sides."""
    core = np.flatnonzero(pool.core)
    found: list[tuple[By | None, str, Ints]] = [(None, "", core)]
    if pool.label.min() >= 0:
        found += [("class", classes[label], index) for label, index in _split(pool.label, np.arange(len(pool)))]
    outside = pool.core & ~pool.member
    for group, index in _split(pool.group, core[pool.group[core] != ""]):
        if pool.member[index].all():
            index = np.r_[index, same_class_mix(pool, index, outside, seed)]
        found.append(("group", group, index))
    if by_update and pool.update.max() > 0:
        found += [("update", str(update + 1), index) for update, index in _split(pool.update, core)]
    return [
        Slice(by, name, index, pool.member[index], Sizes.of(pool.member[index], pool.unit[index]))
        for by, name, index in found
        if 0 < pool.member[index].sum() < len(index)
    ]


def _split(keys: NDArray[Any], index: Ints) -> list[tuple[Any, Ints]]:
    if not len(index):
        return []
    values, codes, counts = np.unique(keys[index], return_inverse=True, return_counts=True)
    parts = np.split(index[np.argsort(codes, kind="stable")], np.cumsum(counts)[:-1])
    return list(zip(values.tolist(), parts, strict=True))


def same_class_mix(pool: Pool, group: Ints, outside: Mask, seed: int) -> Ints:
    """Non-members for a group that has none of its own, such as a federated client.

    A client that holds only easy classes would seem to leak beside all non-members, so where its mix of
    classes clearly differs, they are thinned to match it.
    """
    if pool.label.min() < 0:
        return np.flatnonzero(outside)
    wanted = np.bincount(pool.label[group], minlength=pool.label.max() + 1)
    offered = np.bincount(pool.label[outside], minlength=len(wanted))
    table = np.stack([wanted, offered])[:, wanted + offered > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    common = np.flatnonzero((wanted > 0) & (offered > 0))
    differs = special.chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) < 0.01
    if not differs or not len(common):
        return np.flatnonzero(outside)
    ratio = (offered[common] / wanted[common]).min()
    return np.concatenate(
        [pool.anchors(outside & (pool.label == label), round(ratio * wanted[label]), seed) for label in common]
    )
