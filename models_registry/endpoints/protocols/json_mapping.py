"""Any JSON endpoint, described by a template for its request and a path into its reply."""

from collections.abc import Iterator
from typing import Any

import httpx
import pandas as pd

from models_registry.data.records import Batch
from models_registry.endpoints.protocol import JSON, Protocol, parse_json, protocol, read_answers, to_json
from models_registry.endpoints.transport import Transport
from models_registry.target import Answer
from seepage.errors import Fault, InputError
from seepage.schemas.models import Endpoint, Inputs

BATCH, SINGLE = "$records", "$record"


@protocol("json")
class JsonMapped(Protocol):
    takes_images = True

    def __init__(self, endpoint: Endpoint, output_name: str | None, transport: Transport) -> None:
        super().__init__(endpoint, output_name, transport)
        found = {BATCH, SINGLE} & set(_texts(endpoint.mapping and endpoint.mapping.request))
        if endpoint.mapping is None or len(found) != 1:
            message = f'Its `request` must hold either "{BATCH}" or "{SINGLE}", as in {{"inputs": "{BATCH}"}}.'
            raise InputError(Fault("endpoint.mapping", message))
        self._mapping, (self._slot,) = endpoint.mapping, found

    def batch_limit(self, inputs: Inputs) -> int | None:
        return 1 if self._slot == SINGLE else None

    def encode(self, batch: Batch) -> tuple[bytes, dict[str, str]]:
        records = batch.to_dict("records") if isinstance(batch, pd.DataFrame) else batch
        body = _filled(self._mapping.request, self._slot, records[0] if self._slot == SINGLE else records)
        return to_json(body), JSON

    def decode(self, reply: httpx.Response, records: int) -> tuple[Answer, str | None]:
        rows = _follow(parse_json(reply.content), [step for step in self._mapping.outputs.split(".") if step])
        return read_answers([rows] if self._slot == SINGLE else rows, self.output_name), None


def _texts(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _texts(item)


def _filled(template: Any, slot: str, value: Any) -> Any:
    if isinstance(template, dict):
        return {key: _filled(item, slot, value) for key, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, slot, value) for item in template]
    return value if template == slot else template


def _follow(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if path[0] == "*":
        return [_follow(item, path[1:]) for item in value]
    return _follow(value[int(path[0]) if isinstance(value, list) else path[0]], path[1:])
