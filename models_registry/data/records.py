"""What every data file becomes: records that can be read in batches, and what is known about each."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from attacks.arrays import Hashes, Ints
from models_registry.data.columns import TextColumn
from models_registry.names import Spellings, as_number, column_key
from seepage.errors import Fault, InputError, listing
from seepage.schemas.datasets import DatasetInfo, DatasetSpec

# An array, a data frame, or a list of images or texts.
Batch = Any

MOST_RECORDS = 100_000_000
MOST_CLASSES = 50_000
MOST_GROUPS = 5_000
USUAL_NAMES = {
    "label": ("label", "labels", "y", "target", "class"),
    "id": ("id",),
    "subject": ("subject",),
    "group": ("group",),
}


def find_roles(names: Sequence[str], spec: DatasetSpec) -> dict[str, str]:
    """The column that plays each role: the declared one, or else the one with a usual name."""
    known, roles, faults = Spellings(names, column_key), {}, []
    for role, usual in USUAL_NAMES.items():
        declared = getattr(spec, role)
        candidates = usual if declared is None else [declared] if declared else []
        found = [names[position] for name in candidates if (position := known.find(name)) is not None]
        if declared and not found:
            faults.append(Fault(role, f"There is no column '{declared}'. The file has {listing(names, 30)}."))
        elif len(found) > 1 and column_key(found[0]) != role:
            faults.append(Fault(role, f"Any of {listing(found)} could be the {role}. Name it with `{role}`."))
        elif found:
            roles[role] = found[0]
    if faults:
        raise InputError(*faults)
    return roles


@dataclass(frozen=True)
class Annotations:
    roles: dict[str, str]
    columns: dict[str, Any]
    """By role, as the file holds them."""

    @classmethod
    def of(cls, source: Any, roles: dict[str, str]) -> Self:
        return cls(roles, {role: source[name] for role, name in roles.items()})

    def read(self, role: str, rows: Ints | slice = slice(None)) -> TextColumn | None:
        return TextColumn.of(pd.Series(self.columns[role]).iloc[rows]) if role in self.columns else None


class Records(ABC):
    annotations: Annotations

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batches(self, rows: Ints, size: int) -> Iterator[Batch]:
        """The records of `rows`, which rise. Only one batch is in memory at a time."""

    @abstractmethod
    def fingerprints(self, columns: Sequence[str]) -> Hashes:
        """A hash of each record's content. For a table, of the `columns` that the model reads."""

    @abstractmethod
    def _inspect(self) -> DatasetInfo:
        """Read every record, and refuse the file if one is unusable."""

    def describe(self) -> DatasetInfo:
        if not 0 < len(self) <= MOST_RECORDS:
            raise InputError(f"The dataset holds {len(self):,} records. It needs from 1 to {MOST_RECORDS:,}.")
        labels, subjects, groups = (self._complete(role) for role in ("label", "subject", "group"))
        if labels is not None:
            _refuse_regression(labels)
        if groups is not None and len(groups.values) > MOST_GROUPS:
            raise InputError(
                f"Column '{self.annotations.roles['group']}' names {len(groups.values):,} groups, and the limit is "
                f"{MOST_GROUPS:,}. Declare it as the `subject` if it is one, and set `group` to an empty name."
            )
        info = self._inspect()
        found = {
            "labels": labels and labels.counts(),
            "subjects": subjects and len(subjects.values),
            "groups": groups and len(groups.values),
            "roles": info.roles | self.annotations.roles,
        }
        return info.model_copy(update=found)

    def _complete(self, role: str) -> TextColumn | None:
        column = self.annotations.read(role)
        if column is not None and role != "group" and (empty := np.flatnonzero(column.codes < 0)).size:
            raise InputError(
                f"{len(empty):,} records have no {role} in '{self.annotations.roles[role]}', first row {empty[0]} "
                f"(from 0). Fill it in or remove those records, or set `{role}` to an empty name."
            )
        return column


def _refuse_regression(labels: TextColumn) -> None:
    numbers = [as_number(value) for value in labels.values]
    fractional = any(number is not None and not number.is_integer() for number in numbers)
    # A few fractions, such as half-star ratings, can be the names of classes.
    if len(numbers) > MOST_CLASSES or (fractional and len(numbers) > min(20, len(labels.codes) / 2)):
        raise InputError(
            f"The labels take {len(numbers):,} different values, so this looks like regression data. "
            f"Only classifiers, of up to {MOST_CLASSES:,} classes, can be audited."
        )


def hash_each(contents: Iterable[Any]) -> Hashes:
    digests = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return np.frombuffer(digests, dtype=np.uint64)
