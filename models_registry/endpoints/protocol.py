"""What an inference protocol must provide, and the JSON that most of them share."""

import base64
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import httpx
import numpy as np
import orjson
import pandas as pd
from PIL import Image
from pydantic_core import from_json

from attacks.discovery import import_all
from models_registry.data.records import Batch
from models_registry.endpoints import protocols
from models_registry.endpoints.transport import Transport
from models_registry.target import USUAL_OUTPUT_NAMES, Answer, choose_output
from seepage.errors import Fault, InputError, listing
from seepage.schemas.datasets import DatasetInfo
from seepage.schemas.models import Endpoint, Inputs

JSON = {"content-type": "application/json"}


class Protocol(ABC):
    takes_tables = True
    """Whether a table of numbers goes by column name, and not as a bare array."""
    takes_images = False
    """Whether it is usual to send an image file, and not an array of pixels."""

    def __init__(self, endpoint: Endpoint, output_name: str | None, transport: Transport) -> None:
        self.endpoint, self.output_name, self.transport = endpoint, output_name, transport
        self.url = str(endpoint.url)

    def described_inputs(self) -> Inputs | None:
        """What the endpoint itself says that it takes."""
        return None

    def inputs_like(self, sample: DatasetInfo) -> Inputs | None:
        if sample.kind == "array":
            return Inputs(kind="array", shape=[*(sample.shape or ())], dtype=sample.dtype)
        if sample.kind == "images":
            return Inputs(kind="image") if self.takes_images else None
        if sample.columns == sample.text_columns == [sample.roles.get("text")]:
            return Inputs(kind="text")
        if sample.text_columns or self.takes_tables:
            return Inputs(kind="table", columns=sample.columns)
        return Inputs(kind="array", shape=[len(sample.columns)], dtype="float64", columns=sample.columns)

    def batch_limit(self, inputs: Inputs) -> int | None:
        return None

    @abstractmethod
    def encode(self, batch: Batch) -> tuple[bytes, dict[str, str]]:
        """The request's body and headers."""

    @abstractmethod
    def decode(self, reply: httpx.Response, records: int) -> tuple[Answer, str | None]:
        """The answers, and the model's version if the reply names it."""


_declared: dict[str, tuple[str | None, type[Protocol]]] = {}
Declared = TypeVar("Declared", bound=type[Protocol])


def protocol(name: str, url_pattern: str | None = None) -> Callable[[Declared], Declared]:
    def declare(kind: Declared) -> Declared:
        _declared[name] = url_pattern, kind
        return kind

    return declare


@cache
def _known() -> dict[str, tuple[str | None, type[Protocol]]]:
    import_all(protocols)
    return _declared


def find_protocol(endpoint: Endpoint) -> type[Protocol]:
    if name := endpoint.protocol or ("json" if endpoint.mapping else None):
        return _known()[name][1]
    for pattern, kind in _known().values():
        if pattern and re.search(pattern, str(endpoint.url)):
            return kind
    raise InputError(Fault("endpoint.protocol", f"The URL does not show it. Declare one of {listing(_known())}."))


def to_json(body: Any) -> bytes:
    """Arrays become nested lists, NaN becomes null, and an image becomes a PNG in base64."""
    return orjson.dumps(body, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: Any) -> Any:
    if isinstance(value, Image.Image):
        value.save(file := io.BytesIO(), "PNG", compress_level=1)
        return base64.b64encode(file.getvalue()).decode()
    return value.to_dict("records") if isinstance(value, pd.DataFrame) else value.tolist()


def parse_json(content: bytes) -> Any:
    # Unlike orjson, this accepts the bare NaN that TF Serving writes.
    return from_json(content)


def read_answers(rows: Any, output_name: str | None) -> Answer:
    """From one JSON value for each record: a label, a score, a list of scores, or scores by name."""
    first = rows[0]
    if isinstance(first, dict) and isinstance(first.get("labels"), list) and "scores" in first:
        return [dict(zip(map(str, row["labels"]), map(float, row["scores"]), strict=True)) for row in rows]
    if isinstance(first, dict) and {"label", "score"} <= first.keys():
        return read_answers([[row] for row in rows], None)
    if isinstance(first, list) and isinstance(first[0], dict):
        return [{str(item["label"]): float(item["score"]) for item in row} for row in rows]
    if not isinstance(first, dict):
        answer = np.array(rows)
        return answer.astype(np.float64) if answer.dtype == object else answer
    by_class = all(isinstance(value, int | float) for value in first.values())
    if (
        by_class
        and len(first) > 1
        and output_name is None
        and not first.keys() & {"label", "prediction", *USUAL_OUTPUT_NAMES}
    ):
        return [{name: float(score) for name, score in row.items()} for row in rows]
    name = list(first)[choose_output(list(first), output_name)]
    return read_answers([row[name] for row in rows], None)
