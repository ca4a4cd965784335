"""KServe's v1 protocol, which is TF Serving's row format."""

import httpx

from models_registry.data.records import Batch
from models_registry.endpoints.protocol import JSON, Protocol, parse_json, protocol, read_answers, to_json
from models_registry.target import Answer


@protocol("kserve-v1", r":predict$")
class KServeV1(Protocol):
    takes_tables = False

    def encode(self, batch: Batch) -> tuple[bytes, dict[str, str]]:
        if isinstance(batch, list) and not isinstance(batch[0], str):
            batch = [{"b64": image} for image in batch]
        name = self.endpoint.input_name
        return to_json({"instances": [{name: record} for record in batch] if name else batch}), JSON

    def decode(self, reply: httpx.Response, records: int) -> tuple[Answer, str | None]:
        # Vertex AI speaks this protocol, and names the model that answered.
        body = parse_json(reply.content)
        return read_answers(body["predictions"], self.output_name), body.get("deployedModelId")
