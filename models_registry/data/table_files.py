"""Read a CSV, TSV, Parquet or JSON Lines file, plain or gzipped, into one data frame."""

import codecs
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from pydantic_core import from_json

from models_registry import archives
from models_registry.data.delimited import read_delimited
from models_registry.data.records import MOST_RECORDS
from seepage.errors import InputError, explaining, listing
from seepage.schemas.datasets import DatasetSpec

MOST_COLUMNS = 100_000
# The names under which pandas saves a frame's index.
INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    headerless: bool


def read_table(path: Path, spec: DatasetSpec) -> Table:
    """`path` is one file, or a zip of the parts of one table."""
    files = sorted(archives.extract(path).rglob("[!_]*.*")) if archives.is_zip(path) else [path]
    with explaining("The table cannot be read", "Save it as UTF-8 CSV, Parquet or JSON Lines."):
        parts = [_read_part(archives.gunzipped(file), spec) for file in files]
        if len({frozenset(table.column_names) for table, _ in parts}) != 1:
            raise InputError("The files in the archive do not have the same columns. Upload one table.")
        tables = [table for table, _ in parts]
        table = _flatten(tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive"))
        headerless = parts[0][1]
        del parts, tables
        return Table(table.to_pandas(split_blocks=True, self_destruct=True, ignore_metadata=True), headerless)


def _read_part(path: Path, spec: DatasetSpec) -> tuple[pa.Table, bool]:
    start = archives.head(path)
    if start.startswith(b"PAR1"):
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > MOST_RECORDS:
            raise InputError(f"The table has over {MOST_RECORDS:,} rows. Upload a random sample.")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        archives.refuse_inflation(sum(group.total_byte_size for group in groups), path)
        return file.read(), False
    text = start.removeprefix(codecs.BOM_UTF8).lstrip()
    if text.startswith(b"{"):
        return _read_json_lines(path), False
    if text.startswith(b"[") and text[1:].lstrip()[:1] in (b"{", b"["):
        raise InputError("The file is one JSON array. Save it as JSON Lines, with one record on each line.")
    return read_delimited(path, spec)


def _read_json_lines(path: Path) -> pa.Table:
    """Arrow's own reader refuses the bare NaN that Python's `json` writes for a missing value."""
    parts = []
    with path.open(encoding="utf-8-sig") as file:
        records = (_json_object(line, number) for number, line in enumerate(file, 1) if line.strip())
        while chunk := list(islice(records, 2**16)):
            with explaining("A key has values of several types", "Give it one type, and null where it is missing."):
                parts.append(pa.Table.from_struct_array(pa.array(chunk, from_pandas=True)))
    return pa.concat_tables(parts, promote_options="permissive")


def _json_object(line: str, number: int) -> object:
    try:
        return from_json(line)
    except ValueError as error:
        raise InputError(f"Line {number} is not JSON. Save one whole object on each line.") from error


def _flatten(table: pa.Table) -> pa.Table:
    """Give each item of a list column a column of its own, make dates text, and drop a saved index."""
    names, columns = [], []
    for name, column in zip(map(str.strip, table.column_names), table.columns, strict=True):
        kind = column.type
        if name in INDEX_NAMES:
            continue
        if not pa.types.is_nested(kind):
            names.append(name)
            if pa.types.is_temporal(kind) or pa.types.is_dictionary(kind):
                column = column.cast(pa.string())
            columns.append(column.cast(pa.float64()) if pa.types.is_decimal(kind) or pa.types.is_null(kind) else column)
            continue
        listed = hasattr(kind, "value_type") and not pa.types.is_nested(kind.value_type)
        lengths = pc.unique(pc.list_value_length(column)).to_pylist() if listed else []
        if len(lengths) != 1 or not lengths[0] or name.casefold() in ("label", "labels"):
            raise InputError(
                f"Column '{name}' holds nested values, several labels, or lists of unequal length. Give each "
                "feature a column and each record one class. Multi-label data cannot be audited."
            )
        names += [f"{name}_{position}" for position in range(lengths[0])]
        columns += [pc.list_element(column, position) for position in range(min(lengths[0], MOST_COLUMNS + 1))]
    if len(names) > MOST_COLUMNS:
        raise InputError(f"The table has over {MOST_COLUMNS:,} columns. Save it as `x` in an .npz.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The table has more than one column named {listing(repeated)}. Rename them.")
    return pa.table(columns, names=names)
