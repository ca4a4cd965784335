"""ONNX models, run by ONNX Runtime. External data must lie inside the upload."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from models_registry.data.records import Batch
from models_registry.extras import require
from models_registry.loading import Upload, model_format
from models_registry.names import as_text
from models_registry.target import Loading, Target, choose_output, in_fixed_batches
from seepage.errors import InputError, listing
from seepage.schemas.models import Inputs

DOMAINS = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}
# This operator loads a compiled blob.
REFUSED_OPERATORS = {"EPContext"}
DTYPES = {"float": "float32", "double": "float64", "string": "object"}


class OnnxTarget(Target):
    format = "onnx"
    takes_words = True

    def __init__(self, path: Path, loading: Loading) -> None:
        onnx, runtime = (require(module, "onnx onnxruntime", "onnx") for module in ("onnx", "onnxruntime"))
        parts = list(_messages(onnx.load(path, format="protobuf", load_external_data=False)))
        nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
        _refuse_foreign_operators(nodes)
        for tensor in (part for part in parts if isinstance(part, onnx.TensorProto)):
            for entry in tensor.external_data:
                if entry.key == "location":
                    _require_beside(path, entry.value, loading)

        options = runtime.SessionOptions()
        options.log_severity_level = 4
        self._session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self._tensors = self._session.get_inputs()
        self._fixed = next((size for tensor in self._tensors for size in tensor.shape[:1] if _is_fixed(size)), None)
        self.inputs = self._inputs()
        outputs = self._session.get_outputs()
        scores = [output.name for output in outputs if "float" in output.type or "double" in output.type]
        self._output = outputs[
            choose_output([output.name for output in outputs], loading.spec.output_name, scores)
        ].name

        lists = [
            (attribute.name, onnx.helper.get_attribute_value(attribute))
            for node in nodes
            for attribute in node.attribute
            if attribute.strings or attribute.ints
        ]
        self.classes = next(
            ([as_text(label) for label in values] for name, values in lists if name.startswith("classlabels")),
            None,
        )
        words = [word.decode() for name, values in lists if name in ("cats_strings", "keys_strings") for word in values]
        if words and self.inputs.kind == "table":
            self.categories = {
                tensor.name: list(dict.fromkeys(words)) for tensor in self._tensors if _dtype(tensor) == "object"
            }
        self.batch_values = (
            2**17
            if any(node.op_type in ("Conv", "Softmax") and node.output[0] != self._output for node in nodes)
            else 2**19
        )
        ending = next((node.op_type for node in nodes if self._output in node.output), "")
        self.output = "probabilities" if ending == "Sigmoid" else "logits" if ending == "Gemm" else None

    def predict(self, batch: Batch) -> NDArray[Any]:
        rows = batch if isinstance(batch, np.ndarray) else np.asarray(batch, dtype=object)
        return in_fixed_batches(self._run, rows, self._fixed or 1, self._fixed)

    def _run(self, rows: NDArray[Any]) -> NDArray[Any]:
        columns = list(rows.T) if self.inputs.kind == "table" else [rows]
        feeds = {}
        for tensor, values in zip(self._tensors, columns, strict=True):
            if _dtype(tensor) == "object":
                values = pd.Series(values).fillna("").map(str).to_numpy(object)
            padding = [1] * (len(tensor.shape) - values.ndim)
            feeds[tensor.name] = np.ascontiguousarray(values, dtype=_dtype(tensor)).reshape(*values.shape, *padding)
        (answer,) = self._session.run([self._output], feeds)
        # scikit-learn's converter gives a dictionary of probabilities for each record.
        return (
            pd.DataFrame(answer).rename(columns=as_text)[self.classes].to_numpy()
            if isinstance(answer, list)
            else answer
        )

    def _inputs(self) -> Inputs:
        shapes = [[size if _is_fixed(size) else None for size in tensor.shape[1:]] for tensor in self._tensors]
        if len(shapes) == 1:
            dtype = _dtype(self._tensors[0])
            return Inputs(kind="text") if dtype == "object" else Inputs(kind="array", shape=shapes[0], dtype=dtype)
        names = [tensor.name for tensor in self._tensors]
        if all(shape in ([], [1]) for shape in shapes):
            return Inputs(kind="table", columns=names)
        raise InputError(
            f"The model takes several tensors ({listing(names)}). Export it with one input, or one for each column. "
            "For a text model, upload its Hugging Face folder, which has the tokenizer."
        )


def _is_fixed(size: Any) -> bool:
    return isinstance(size, int) and size > 0


def _dtype(tensor: Any) -> str:
    name = tensor.type.removeprefix("tensor(").removesuffix(")")
    return DTYPES.get(name, name)


def _messages(message: Any) -> Iterator[Any]:
    """Every message inside, so that no subgraph, function or attribute is missed."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            children = ([value] if message.HasField(field.name) else []) if hasattr(value, "DESCRIPTOR") else value
            for child in children:
                yield from _messages(child)


def _refuse_foreign_operators(nodes: list[Any]) -> None:
    # PyTorch's exporter defines functions of its own, under `pkg.`, from standard operators.
    foreign = {
        f"{node.domain}.{node.op_type}"
        for node in nodes
        if node.op_type in REFUSED_OPERATORS or not (node.domain in DOMAINS or node.domain.startswith("pkg."))
    }
    if foreign:
        raise InputError(f"The model uses custom operators ({listing(sorted(foreign))}). Export it with standard ones.")


def _require_beside(model: Path, location: str, loading: Loading) -> None:
    file = (model.parent / location).resolve()
    if not (loading.unpacked and file.is_relative_to(model.parent.resolve()) and file.is_file()):
        raise InputError(
            f"The model keeps weights in {listing([location])}, which is not in the upload. "
            "Upload the folder that holds the model and its external data."
        )


def _is_onnx(upload: Upload) -> bool:
    # Protobuf field 1, a small IR version, and then another field of ModelProto.
    start = upload.head
    return len(start) > 2 and start[0] == 0x08 and start[1] < 64 and start[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"


@model_format("onnx", _is_onnx, runtime=("onnx", "onnxruntime"))
def load(path: Path, loading: Loading) -> Target:
    return OnnxTarget(path, loading)
