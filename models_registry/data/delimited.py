"""CSV and TSV as people save them: any usual separator, a title, blank rows, or decimal commas."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from models_registry import archives
from models_registry.data.records import find_roles
from models_registry.names import MISSING, as_number, column_key
from seepage.errors import InputError
from seepage.schemas.datasets import DatasetSpec

# Where two fit equally well, the earlier wins: a comma may be a decimal mark.
SEPARATORS = "\t;|,"
SAMPLE_ROWS = 100
SAMPLE_CHARACTERS = 2**23
NULLS = sorted(
    {space + spelt for null in MISSING for spelt in (null, null.upper(), null.title()) for space in ("", " ")}
    | {"NaN", " NaN"}
)
# By decimal mark: what may stand between thousands, and a whole number.
THOUSANDS = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}
NUMBER = {
    mark: rf"^[-+]?(\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+)([{mark}]\d+)?([eE][-+]?\d+)?$" for mark, gap in THOUSANDS.items()
}
NOT_UTF8 = "The file is not UTF-8 text, nor an .npz, a Parquet file or a zip of images. Save a table as 'CSV UTF-8'."


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    end: int
    """Offsets into the sampled text."""

    @property
    def filled(self) -> set[int]:
        return {position for position, cell in enumerate(self.cells) if cell}


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]
    offset: int
    """In bytes, to the first record."""
    headerless: bool


def read_delimited(path: Path, spec: DatasetSpec) -> tuple[pa.Table, bool]:
    """The table, and whether its columns have only numbers for names."""
    csv.field_size_limit(2**30)
    layout = _find_layout(path, spec)
    # Ids and labels stay as they are written: as numbers they could lose digits.
    verbatim = set(find_roles(layout.names, spec).values())
    table = _parse(path, layout, verbatim, spec.decimal or ".")
    decimal = spec.decimal or _decimal_mark(table, verbatim)
    if decimal != (spec.decimal or "."):
        table = _parse(path, layout, verbatim, decimal)
    columns = [
        _numbers(column, decimal) if name not in verbatim and decimal in _number_styles(column) else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(columns, names=table.column_names), layout.headerless


def _sample(text: str, separator: str) -> list[_Row]:
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in io.StringIO(text, newline=""):
            end += len(line)
            yield line

    rows, start = [], 0
    for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
        if any(cell.strip() for cell in cells):
            rows.append(_Row([cell.strip() for cell in cells], start, end))
        if len(rows) == SAMPLE_ROWS:
            break
        start = end
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, float]:
    """The commonest number of cells above one, and the share of rows that have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return width, count / max(len(rows), 1)


def _find_layout(path: Path, spec: DatasetSpec) -> _Layout:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            text = file.read(SAMPLE_CHARACTERS)
    except UnicodeDecodeError as error:
        raise InputError(NOT_UTF8) from error
    if "\0" in text:
        raise InputError(NOT_UTF8)
    samples = {separator: _sample(text, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda candidate: _usual_width(samples[candidate])[1])
    rows = samples[separator]
    if not rows:
        raise InputError("The file is empty. It needs at least one record.")
    width, share = _usual_width(rows)
    width = width if share > 0.3 else 1
    body = [row for row in rows if len(row.cells) == width] or rows
    used = set().union(*(row.filled for row in body[len(body) // 2 :]))

    # A title is a row that leaves most columns empty. The first row that is not one may be the header.
    first = next((row for row in rows if 2 * len(row.filled & used) > len(used) and max(row.filled) < width), body[0])
    below = [row for row in body if row.start > first.start]
    has_header = _is_header(first, below, spec)
    if spec.columns and len(spec.columns) not in (width, max(used) + 1):
        raise InputError(f"`columns` has {len(spec.columns)} names, but the table has {width} columns.")
    numbers = [str(position + 1) if position <= max(used) else "" for position in range(width)]
    names = spec.columns or (first.cells if has_header else numbers)
    start = first.end if has_header else body[0].start
    bom = len(codecs.BOM_UTF8) if archives.head(path, 3) == codecs.BOM_UTF8 else 0
    names = [*names, *[""] * width][:width]
    return _Layout(separator, names, bom + len(text[:start].encode()), not has_header and not spec.columns)


def _is_number(cell: str) -> bool:
    return as_number(cell.replace(",", ".")) is not None


def _is_header(row: _Row, below: list[_Row], spec: DatasetSpec) -> bool:
    """Whether the row names a column that we look for, has words above numbers, or has no numbers at all."""
    expected = {
        column_key(name)
        for name in (spec.label or "", "label", "id", *(spec.columns or ()))
        if name and not name.isdigit()
    }
    words = {position for position in row.filled if not _is_number(row.cells[position])}
    words -= {position for position in words if row.cells[position].casefold() in MISSING}
    for position in words:
        column = [other.cells[position] for other in below if position in other.filled]
        if row.cells[position] not in column and (
            column_key(row.cells[position]) in expected or 2 * sum(map(_is_number, column)) > len(column) > 0
        ):
            return True
    counting = [cell for cell in row.cells if cell] == [str(number) for number in range(len(row.filled))]
    return not spec.columns and (words == row.filled or (counting and len(row.filled) > 3))


def _parse(path: Path, layout: _Layout, verbatim: set[str], decimal: str) -> pa.Table:
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' "{layout.separator}'):
            return "skip"
        ragged.append(row)
        return "error"

    if layout.offset >= path.stat().st_size:
        raise InputError("The table has a header but no records. It needs at least one.")
    with pa.OSFile(str(path)) as file:
        file.seek(layout.offset)
        try:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(column_names=layout.names, block_size=2**24),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(verbatim, pa.string()),
                    null_values=NULLS,
                    decimal_point=decimal,
                    # A format that nothing matches, so that times stay as they are written.
                    timestamp_parsers=["never"],
                ),
            )
        except pa.ArrowInvalid as error:
            # Arrow's own message quotes the record.
            raise InputError(_ragged_line(path, layout) if ragged else NOT_UTF8) from error
    if any(pa.types.is_binary(column.type) for column in table.columns):
        raise InputError(NOT_UTF8)
    blank = reduce(pc.and_, map(_is_blank, table.columns))
    return table.filter(pc.invert(blank)) if pc.any(blank).as_py() else table


def _is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.utf8_trim_whitespace(column), "") if pa.types.is_string(column.type) else pc.is_null(column)


def _ragged_line(path: Path, layout: _Layout) -> str:
    with path.open("rb") as raw:
        above = len(raw.read(layout.offset).splitlines())
        reader = csv.reader(io.TextIOWrapper(raw, "utf-8", "replace", newline=""), delimiter=layout.separator)
        cells = next((row for row in reader if len(row) != len(layout.names) and "".join(row).strip()), [])
    return (
        f"Line {above + reader.line_num} has {len(cells)} cells, but the table has {len(layout.names)} columns. "
        "Put quotes around cells that hold the separator, and remove any notes or totals below the table."
    )


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(cells, pa.array(NULLS)), None, cells)


def _number_styles(column: pa.ChunkedArray) -> set[str]:
    """The decimal marks under which a column of text is all numbers."""
    if not pa.types.is_string(column.type):
        return set()
    return {
        mark
        for mark, pattern in NUMBER.items()
        if pc.all(pc.match_substring_regex(_cells(column[:100]), pattern), min_count=0).as_py()
        and pc.all(pc.match_substring_regex(_cells(column), pattern)).as_py()
    }


def _decimal_mark(table: pa.Table, verbatim: set[str]) -> str:
    columns = [
        (name, column) for name, column in zip(table.column_names, table.columns, strict=True) if name not in verbatim
    ]
    styles = {name: _number_styles(column) for name, column in columns}
    if {","} in styles.values():
        return ","
    fractions = any(
        pa.types.is_floating(column.type) and pc.any(pc.not_equal(pc.floor(column), column)).as_py()
        for _, column in columns
    )
    for name, column in columns:
        either = len(styles[name]) == 2 and pc.any(pc.match_substring(column, ",")).as_py()
        if either and not fractions and {"."} not in styles.values():
            raise InputError(
                f"Column '{name}' has numbers such as 1,234, where the comma could mark thousands or decimals. "
                "Set `decimal` to '.' or ','."
            )
    return "."


def _numbers(column: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    plain = pc.replace_substring_regex(_cells(column), THOUSANDS[decimal], "")
    return pc.replace_substring(plain, ",", ".").cast(pa.float64())
