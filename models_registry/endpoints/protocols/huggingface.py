"""Hugging Face's text and image classification tasks."""

import httpx

from models_registry.data.records import Batch
from models_registry.endpoints.protocol import JSON, Protocol, parse_json, protocol, read_answers, to_json
from models_registry.target import Answer
from seepage.schemas.datasets import DatasetInfo
from seepage.schemas.models import Inputs

# More than any model's classes. By default a reply has only the top one, or the top five.
ALL_CLASSES = 50_000


@protocol("huggingface", r"^https://[^/]+\.huggingface\.(cloud|co)/")
class HuggingFace(Protocol):
    def inputs_like(self, sample: DatasetInfo) -> Inputs | None:
        return Inputs(kind="image" if sample.kind == "images" else "text")

    def batch_limit(self, inputs: Inputs) -> int | None:
        return 1 if inputs.kind == "image" else None

    def encode(self, batch: Batch) -> tuple[bytes, dict[str, str]]:
        return to_json({"inputs": batch if len(batch) > 1 else batch[0], "parameters": {"top_k": ALL_CLASSES}}), JSON

    def decode(self, reply: httpx.Response, records: int) -> tuple[Answer, str | None]:
        rows = parse_json(reply.content)
        # The reply about one record may or may not be nested.
        return read_answers([rows] if records == 1 and isinstance(rows[0], dict) else rows, None), None
