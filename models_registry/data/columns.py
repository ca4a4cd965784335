"""Single columns: labels, ids and table cells, read alike whichever type the file gave them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from attacks.arrays import Hashes, Ints
from models_registry.names import MISSING, as_number, as_text


@dataclass(frozen=True)
class TextColumn:
    codes: Ints
    """For each row, its position in `values`, or -1 if it is empty."""
    values: list[str]

    @classmethod
    def of(cls, column: Any) -> Self:
        codes, distinct = pd.factorize(pd.Series(column))
        merged, values = pd.factorize(np.array([as_text(value) or None for value in distinct.tolist()], dtype=object))
        return cls(np.append(merged, -1)[codes], values.tolist())

    def texts(self, rows: Ints | slice = slice(None)) -> NDArray[Any]:
        return np.array([*self.values, ""], dtype=object)[self.codes[rows]]

    def counts(self) -> dict[str, int]:
        return dict(sorted(zip(self.values, np.bincount(self.codes[self.codes >= 0]).tolist(), strict=True)))


def hash_texts(texts: Sequence[str]) -> Hashes:
    return pd.util.hash_array(np.array(texts, dtype=object), categorize=False)


def split_column(column: pd.Series) -> tuple[NDArray[Any], TextColumn | None]:
    """A column's numbers, with NaN elsewhere, and its words if it has any. A missing cell is neither."""
    if pd.api.types.is_numeric_dtype(column):
        plain = isinstance(column.dtype, np.dtype)
        return column.to_numpy() if plain else column.to_numpy(dtype=np.float64, na_value=np.nan), None
    text = TextColumn.of(column)
    parsed = [as_number(value) for value in text.values]
    numbers = np.array([*parsed, None], dtype=np.float64)[text.codes]
    is_word = [
        number is None and value.casefold() not in MISSING for value, number in zip(text.values, parsed, strict=True)
    ]
    codes = np.where(np.array([*is_word, False])[text.codes], text.codes, -1)
    return numbers, TextColumn(codes, text.values) if any(is_word) else None


def comparable(numbers: NDArray[Any]) -> NDArray[np.float32]:
    """One bit pattern for each value, so that a record saved at another precision hashes the same."""
    single = np.add(numbers, 0, dtype=np.float32, order="C", casting="unsafe")
    single[np.isnan(single)] = np.nan
    return single
