"""`.npz` files: `x` is streamed from the archive, and `y`, `id`, `subject` and `group` are read whole."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from attacks.arrays import Hashes, Ints
from models_registry.archives import open_zip
from models_registry.data.columns import comparable
from models_registry.data.records import Annotations, Records, find_roles, hash_each
from seepage.errors import InputError, listing
from seepage.schemas.datasets import DatasetInfo, DatasetSpec

READ_BYTES = 2**22


class ArrayRecords(Records):
    def __init__(self, path: Path, spec: DatasetSpec) -> None:
        self._archive = open_zip(path)
        entries = {name.removesuffix(".npy"): name for name in self._archive.namelist()}
        self._x = entries.get("x") or entries.get("X") or ""
        if not self._x:
            raise InputError(
                f"The .npz holds {listing(entries)} but no `x`. Save it with `np.savez(path, x=inputs, y=labels)`."
            )
        with self._archive.open(self._x) as file:
            self._shape, self._column_major, self._dtype = self._header(file, self._x)
        if len(self._shape) < 2 or 0 in self._shape[1:] or self._dtype.kind not in "fiub":
            raise InputError(
                f"`x` has shape {self._shape} and type {self._dtype}. It must be real numbers with a row for each "
                "record, such as (N, features) or (N, channels, height, width). Put text in a CSV file."
            )
        roles = find_roles(list(entries), spec)
        columns = {name: self._annotation(role, entries[name]) for role, name in roles.items()}
        self.annotations = Annotations.of(columns, roles)

    def __len__(self) -> int:
        return self._shape[0]

    def batches(self, rows: Ints, size: int) -> Iterator[NDArray[Any]]:
        pending: list[NDArray[Any]] = []
        for start, block in self._blocks():
            first, last = np.searchsorted(rows, [start, start + len(block)])
            pending.append(block if last - first == len(block) else block[rows[first:last] - start])
            finished = last == len(rows)
            if finished or sum(map(len, pending)) >= size:
                ready = np.concatenate(pending)
                whole = len(ready) if finished else len(ready) // size * size
                yield from (ready[offset : offset + size] for offset in range(0, whole, size))
                pending = [ready[whole:]]
            if finished:
                return

    def fingerprints(self, columns: Sequence[str]) -> Hashes:
        return hash_each(record for _, block in self._blocks() for record in comparable(block))

    def _inspect(self) -> DatasetInfo:
        missing = 0
        for start, block in self._blocks():
            if self._dtype.kind == "f" and not np.isfinite(block).all():
                if (infinite := np.argwhere(np.isinf(block))).size:
                    raise InputError(f"`x` holds infinity, first in row {start + infinite[0, 0]}. Replace it.")
                missing += int(np.isnan(block).sum())
        shape, dtype = list(self._shape[1:]), self._dtype.name
        return DatasetInfo(kind="array", records=len(self), shape=shape, dtype=dtype, missing_values=missing)

    def _blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        record_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        step = max(1, READ_BYTES // record_bytes)
        with self._archive.open(self._x) as file:
            # The rows of a column-major array, which pandas makes of a table, are not stored one by one.
            whole = npy.read_array(file) if self._column_major else None
            if whole is None:
                self._header(file, self._x)
            for start in range(0, len(self), step):
                count = min(step, len(self) - start)
                if whole is None:
                    block = np.frombuffer(file.read(count * record_bytes), self._dtype).reshape(count, *self._shape[1:])
                else:
                    block = whole[start : start + count]
                yield start, np.ascontiguousarray(block, dtype=self._dtype.newbyteorder("="))

    @staticmethod
    def _header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, column_major, dtype = read(file)
        if dtype.hasobject:
            raise InputError(
                f"`{name.removesuffix('.npy')}` holds Python objects, which are pickled and could run code. "
                "Convert it with `.astype('float32')` or `.astype(str)` before saving."
            )
        return shape, column_major, dtype

    def _annotation(self, role: str, entry: str) -> NDArray[Any]:
        name = entry.removesuffix(".npy")
        with self._archive.open(entry) as file:
            shape, _, _ = self._header(file, entry)
        one_hot = role == "label" and len(shape) == 2 and shape[1] > 1
        if shape[:1] != (len(self),) or not (one_hot or math.prod(shape) == len(self)):
            raise InputError(f"`{name}` has shape {shape}, but `x` has {len(self)} rows. Give one {role} for each.")
        with self._archive.open(entry) as file:
            values = npy.read_array(file)
        if not one_hot:
            return values.reshape(-1).astype(values.dtype.newbyteorder("="))
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()):
            raise InputError(
                f"`{name}` has several columns but is not one-hot. Multi-label, soft-label and regression targets "
                "cannot be audited: give each record one class."
            )
        return values.argmax(axis=1)
