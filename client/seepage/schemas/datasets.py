"""Datasets: named, immutable sets of records."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from seepage.schemas.base import Name, Reply, Request, Sha256, Text


class DatasetSpec(Request):
    """How to read a data file. An empty name means that there is no such column."""

    label: Text | None = None
    """The column of true classes. By default one named `label`, `y`, `target` or `class`."""
    id: Text | None = None
    """The column that identifies a record. By default one named `id`."""
    subject: Text | None = None
    """The column that names whom a record is about, such as a patient. By default one named `subject`."""
    group: Text | None = None
    """The column to break results down by, such as a federated client. By default one named `group`."""
    text: Text | None = None
    """What a text model reads, or the captions of images. By default `text`, or the only text column."""
    columns: list[Text] | None = None
    """Names for the columns of a table that has no header row."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a table, where its numbers can be read both ways."""


class DatasetRequest(DatasetSpec):
    name: Name
    uri: Text | None = None
    """An `s3://` object, or a prefix that ends in `/`, to copy in place of an upload."""
    sha256: Sha256 | None = None
    """Of a file that the project has uploaded before, in place of an upload."""


class DatasetInfo(Reply):
    """What reading the whole file showed."""

    kind: Literal["array", "images", "table"]
    records: int
    labels: dict[str, int] | None = Field(None, description="Records by label. Null without labels.")
    shape: list[int] | None = None
    """The shape of one record of an array, or of the median image."""
    dtype: str | None = None
    columns: list[str] = []
    """The feature columns of a table."""
    text_columns: list[str] = []
    """Those of `columns` that are not numbers."""
    roles: dict[str, str] = {}
    """The column found for each of label, id, subject, group and text."""
    headerless: bool = False
    missing_values: int = 0
    subjects: int | None = None
    groups: int | None = None


class Dataset(Reply):
    name: str
    sha256: str
    size: int
    spec: DatasetSpec
    info: DatasetInfo
    created_at: datetime
