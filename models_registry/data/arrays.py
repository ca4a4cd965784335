"""`.npz` files: `x` is streamed from the archive, and `y`, `id`, `subject` and `group` are read whole."""

import math
import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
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

BLOCK_BYTES = 2**22


class ArrayRecords(Records):
    def __init__(self, path: Path, spec: DatasetSpec) -> None:
        self._path, self._archive = path, open_zip(path)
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
        self._record_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        roles = find_roles(list(entries), spec)
        columns = {name: self._annotation(role, entries[name]) for role, name in roles.items()}
        self.annotations = Annotations.of(columns, roles)

    def __len__(self) -> int:
        return self._shape[0]

    def batches(self, rows: Ints, size: int) -> Iterator[NDArray[Any]]:
        with self._reader() as read:
            for start in range(0, len(rows), size):
                yield read(rows[start : start + size]).astype(self._dtype.newbyteorder("="), copy=False)

    def fingerprints(self, columns: Sequence[str]) -> Hashes:
        return hash_each(record for block in self._blocks() for record in comparable(block))

    def _inspect(self) -> DatasetInfo:
        # Reading skips the archive's checksums, so they are checked here, once.
        if self._archive.testzip() is not None:
            raise InputError("The .npz is damaged: its checksums do not match. Save it again.")
        missing = start = 0
        for block in self._blocks():
            if self._dtype.kind == "f" and not np.isfinite(block).all():
                if (infinite := np.argwhere(np.isinf(block))).size:
                    raise InputError(f"`x` holds infinity, first in row {start + infinite[0, 0]}. Replace it.")
                missing += int(np.isnan(block).sum())
            start += len(block)
        shape, dtype = list(self._shape[1:]), self._dtype.name
        return DatasetInfo(kind="array", records=len(self), shape=shape, dtype=dtype, missing_values=missing)

    def _blocks(self) -> Iterator[NDArray[Any]]:
        return self.batches(np.arange(len(self)), max(1, BLOCK_BYTES // self._record_bytes))

    @contextmanager
    def _reader(self) -> Iterator[Callable[[Ints], NDArray[Any]]]:
        """A function that reads the records of rising rows."""
        entry = self._archive.getinfo(self._x)
        with self._archive.open(entry) as packed, self._path.open("rb") as whole:
            if self._column_major:
                # Its rows are not stored one by one. pandas makes such an array of a table.
                yield npy.read_array(packed).__getitem__
                return
            self._header(packed, self._x)
            file, origin = packed, packed.tell()
            if origin + len(self) * self._record_bytes > entry.file_size:
                raise InputError("`x` is shorter than its header says. Save it again.")
            if entry.compress_type == zipfile.ZIP_STORED:
                # Straight from the file, past the entry's local header: no copy, and free seeking.
                whole.seek(entry.header_offset + 26)
                file, origin = whole, origin + entry.header_offset + 30 + sum(struct.unpack("<HH", whole.read(4)))
            yield lambda rows: self._read(file, origin, rows)

    def _read(self, file: Any, origin: int, rows: Ints) -> NDArray[Any]:
        batch = np.empty((len(rows), *self._shape[1:]), self._dtype)
        ends = [*(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        for first, last in pairwise([0, *ends]):
            file.seek(origin + int(rows[first]) * self._record_bytes)
            file.readinto(batch[first:last].reshape(-1).view(np.uint8))
        return batch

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
