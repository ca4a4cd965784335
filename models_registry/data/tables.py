"""Tables of numbers, categories or text, held in memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from attacks.arrays import Hashes, Ints, scramble
from models_registry.data.columns import comparable, hash_texts, split_column
from models_registry.data.records import Annotations, Records, find_roles
from models_registry.data.table_files import read_table
from models_registry.names import Spellings, column_key, loose
from seepage.errors import Fault, InputError, listing
from seepage.schemas.datasets import DatasetInfo, DatasetSpec


class TableRecords(Records):
    def __init__(self, path: Path, spec: DatasetSpec) -> None:
        table = read_table(path, spec)
        self.frame, self._headerless, self._text = table.frame, table.headerless, spec.text
        self.annotations = Annotations.of(self.frame, find_roles(list(self.frame.columns), spec))

    def __len__(self) -> int:
        return len(self.frame)

    def batches(self, rows: Ints, size: int) -> Iterator[pd.DataFrame]:
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            # A run of rows needs no copy.
            yield self.frame.iloc[part[0] : part[-1] + 1] if part[-1] - part[0] < len(part) else self.frame.take(part)

    def fingerprints(self, columns: Sequence[str]) -> Hashes:
        if not columns:
            # Beside saved predictions a table may hold only ids and labels.
            ids = self.annotations.read("id")
            return hash_texts([str(row) for row in range(len(self))] if ids is None else list(ids.texts()))
        hashes = np.zeros(len(self), dtype=np.uint64)
        for name in columns:
            numbers, words = split_column(self.frame[name])
            cells = comparable(numbers).view(np.uint32).astype(np.uint64)
            if words is not None:
                cells = np.where(words.codes >= 0, hash_texts(list(map(loose, words.values)))[words.codes], cells)
            hashes = scramble(hashes ^ cells, 0, 0)
        return hashes

    def _inspect(self) -> DatasetInfo:
        features = [name for name in self.frame.columns if name not in self.annotations.roles.values()]
        worded, missing = [], 0
        for name in features:
            numbers, words = split_column(self.frame[name])
            if words is not None:
                worded.append(name)
            elif (infinite := np.flatnonzero(np.isinf(numbers))).size:
                raise InputError(f"Column '{name}' holds infinity, first in row {infinite[0]} (from 0). Replace it.")
            else:
                missing += int(np.isnan(numbers).sum())
        return DatasetInfo(
            kind="table",
            records=len(self),
            columns=features,
            text_columns=worded,
            roles=self._text_role(features, worded),
            headerless=self._headerless,
            missing_values=missing,
        )

    def _text_role(self, features: list[str], worded: list[str]) -> dict[str, str]:
        position = Spellings(features, column_key).find(self._text or "text")
        if position is not None:
            return {"text": features[position]}
        if self._text:
            raise InputError(Fault("text", f"There is no column '{self._text}'. The file has {listing(features)}."))
        # A column of a few values is a category, unless there is nothing else to read.
        prose = [name for name in worded if len(features) == 1 or self.frame[name].nunique() > len(self) / 2]
        return {"text": prose[0]} if len(prose) == 1 else {}
