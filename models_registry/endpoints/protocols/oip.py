"""The Open Inference Protocol (v2) of Triton, KServe and MLServer, with binary tensors where they are offered."""

from typing import Any

import httpx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from models_registry.data.records import Batch
from models_registry.endpoints.protocol import JSON, Protocol, parse_json, protocol, to_json
from models_registry.endpoints.transport import Transport
from models_registry.target import Answer, choose_output
from seepage.schemas.models import Endpoint, Inputs

HEADER_LENGTH = "inference-header-content-length"
DTYPES = {
    "BOOL": "bool",
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


@protocol("oip", r"/v2/models/")
class OpenInference(Protocol):
    takes_tables = False

    def __init__(self, endpoint: Endpoint, output_name: str | None, transport: Transport) -> None:
        super().__init__(endpoint, output_name, transport)
        model = self.url.rstrip("/").removesuffix("/infer")
        self.url = f"{model}/infer"
        self._tensors = {tensor["name"]: tensor for tensor in self._get(model).get("inputs") or ()}
        server = self._get(model.rpartition("/models/")[0]) if "/models/" in model else {}
        self._binary = "binary_tensor_data" in (server.get("extensions") or ())

    def described_inputs(self) -> Inputs | None:
        if len(self._tensors) != 1:
            return Inputs(kind="table", columns=list(self._tensors)) if self._tensors else None
        (tensor,) = self._tensors.values()
        if tensor["datatype"] == "BYTES":
            return Inputs(kind="text")
        shape = [size if size > 0 else None for size in tensor["shape"][1:]]
        return Inputs(kind="array", shape=shape, dtype=DTYPES[tensor["datatype"]]) if shape else None

    def batch_limit(self, inputs: Inputs) -> int | None:
        return 1 if any(tensor["shape"][:1] == [1] for tensor in self._tensors.values()) else None

    def encode(self, batch: Batch) -> tuple[bytes, dict[str, str]]:
        body: dict[str, Any] = {"outputs": [{"name": self.output_name}]} if self.output_name else {}
        if isinstance(batch, pd.DataFrame):
            arrays = {name: column.to_numpy() for name, column in batch.items()}
            # MLServer and KServe then hand their model a data frame.
            body["parameters"] = {"content_type": "pd"}
        else:
            name = self.endpoint.input_name or next(iter(self._tensors), "input-0")
            arrays = {name: batch if isinstance(batch, np.ndarray) else np.array(batch, dtype=object)}
        described = [self._tensor(name, array) for name, array in arrays.items()]
        body["inputs"] = [tensor for tensor, _ in described]
        if not self._binary:
            return to_json(body), JSON
        body["parameters"] = body.get("parameters", {}) | {"binary_data_output": True}
        header = to_json(body)
        headers = {"content-type": "application/octet-stream", HEADER_LENGTH: str(len(header))}
        return b"".join([header, *(raw for _, raw in described)]), headers

    def decode(self, reply: httpx.Response, records: int) -> tuple[Answer, str | None]:
        length = int(reply.headers.get(HEADER_LENGTH, len(reply.content)))
        body = parse_json(reply.content[:length])
        outputs = body["outputs"]
        scores = [output["name"] for output in outputs if output["datatype"].startswith("FP")]
        chosen = choose_output([output["name"] for output in outputs], self.output_name, scores)
        sizes = [(output.get("parameters") or {}).get("binary_data_size", 0) for output in outputs]
        output, start = outputs[chosen], length + sum(sizes[:chosen])
        if sizes[chosen]:
            values = _from_bytes(reply.content[start : start + sizes[chosen]], output["datatype"])
        else:
            values = np.array(output["data"], dtype=np.float64 if output["datatype"].startswith("FP") else None)
        return values.reshape(output["shape"]), body.get("model_version")

    def _get(self, url: str) -> dict[str, Any]:
        reply = self.transport.describe(url)
        return reply.json() if reply and "json" in reply.headers.get("content-type", "") else {}

    def _tensor(self, name: str, array: NDArray[Any]) -> tuple[dict[str, Any], bytes]:
        declared = self._tensors.get(name, {})
        datatype = declared.get("datatype") or DATATYPES.get(array.dtype.name, "BYTES")
        shape = [*array.shape, *[1] * (len(declared.get("shape", ())) - array.ndim)]
        tensor: dict[str, Any] = {"name": name, "shape": shape, "datatype": datatype}
        if datatype == "BYTES":
            texts = ["" if pd.isna(text) else str(text) for text in array.tolist()]
            if not self._binary:
                return tensor | {"data": texts, "parameters": {"content_type": "str"}}, b""
            raw = b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, texts))
        else:
            array = np.ascontiguousarray(array, dtype=np.dtype(DTYPES[datatype]).newbyteorder("<"))
            if not self._binary:
                return tensor | {"data": array.reshape(-1)}, b""
            raw = array.tobytes()
        return tensor | {"parameters": {"binary_data_size": len(raw)}}, raw


def _from_bytes(raw: bytes, datatype: str) -> NDArray[Any]:
    if datatype != "BYTES":
        return np.frombuffer(raw, np.dtype(DTYPES[datatype]).newbyteorder("<"))
    texts, offset = [], 0
    while offset < len(raw):
        end = offset + 4 + int.from_bytes(raw[offset : offset + 4], "little")
        texts.append(raw[offset + 4 : end].decode())
        offset = end
    return np.array(texts)
