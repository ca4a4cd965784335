"""`records.csv`: each graded record's score under each attack."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from attacks.audit import Outcome
from attacks.selection import Selection
from models_registry.data.records import Records
from seepage.schemas.jobs import UPDATE_ROLES

# A spreadsheet runs a cell that starts with one of these, unless it is a plain number.
FORMULA = r"^[=+\-@\t\r]"
NUMBER = r"^[-+]?\d+(\.\d+)?$"


def write_records(path: Path, selection: Selection, opened: Sequence[Records], outcome: Outcome) -> None:
    table = pa.concat_tables(_tables(selection, opened, outcome))
    with path.open("wb") as file:
        file.write((",".join(table.column_names) + "\n").encode())
        texts = [column for column in table.columns if pa.types.is_string(column.type)]
        # Arrow quotes either every text cell or none.
        plain = not any(pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py() for column in texts)
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none" if plain else "needed")
        pyarrow.csv.write_csv(table, file, options)


def _tables(selection: Selection, opened: Sequence[Records], outcome: Outcome) -> Iterator[pa.Table]:
    pool = selection.pool
    chained = sum(part.role in UPDATE_ROLES for part in selection.sets) > 1
    has_ids = any("id" in records.annotations.roles for records in opened)
    for index, (part, records, shared) in enumerate(zip(selection.sets, opened, selection.shared_rows, strict=False)):
        # Records found on both sides are listed too, with no scores.
        positions = np.flatnonzero(pool.source == index)
        rows = np.r_[pool.row[positions], shared]
        padded = pa.array(np.r_[positions, np.zeros_like(shared)], mask=np.arange(len(rows)) >= len(positions))
        columns: dict[str, Any] = {
            "set": pa.repeat(part.role, len(rows)),
            "row": rows,
            "label": _texts(records, "label", rows),
            **{name: pa.array(values, from_pandas=True).take(padded) for name, values in outcome.scores.items()},
        }
        if chained:
            columns["update"] = pa.array(pool.update + 1, mask=pool.update < 0).take(padded)
            if part.role in UPDATE_ROLES:
                columns["update"] = pa.repeat(int(pool.update[positions[0]]) + 1, len(rows))
        if outcome.assigned is not None:
            columns["assigned_update"] = pa.array(outcome.assigned, mask=outcome.assigned < 0).take(padded)
        if has_ids:
            columns["id"] = _texts(records, "id", rows)
        yield pa.table(columns).sort_by("row")


def _texts(records: Records, role: str, rows: Any) -> pa.Array:
    column = records.annotations.read(role, rows)
    if column is None:
        return pa.nulls(len(rows), pa.string())
    texts = pa.array(column.texts(), pa.string())
    risky = pc.and_not(pc.match_substring_regex(texts, FORMULA), pc.match_substring_regex(texts, NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
