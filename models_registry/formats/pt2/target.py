"""A .pt2 classifier as a target."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from attacks.network import Network
from models_registry.formats.pt2.archive import EXPORT, Archive
from models_registry.formats.pt2.denoiser import Pt2Denoiser
from models_registry.formats.pt2.network import as_network
from models_registry.formats.pt2.program import Node
from models_registry.loading import Upload, model_format
from models_registry.target import Loading, Target, in_fixed_batches
from seepage.errors import InputError, listing
from seepage.schemas.models import Inputs, OutputKind

_WIDENING = ("conv", "embedding", "attention", "lstm", "gru")
_ENDINGS: dict[str, OutputKind] = {"linear": "logits", "addmm": "logits", "sigmoid": "probabilities"}


class Pt2Target(Target):
    format = "pt2"

    def __init__(self, archive: Archive, loading: Loading) -> None:
        if len(archive.inputs) != 1:
            raise InputError(
                f"The model takes {len(archive.inputs)} tensors ({listing(archive.inputs)}). Wrap it in a module "
                "whose `forward` takes one batch, and export that."
            )
        self.program = archive.program(loading.device, loading.spec.output_name)
        self._signature, self._device = archive.signature(), loading.device
        dtype = str(self._signature.dtype).removeprefix("torch.").replace("bfloat16", "float32")
        self.inputs = Inputs(kind="array", shape=self._signature.shape, dtype=dtype)
        self.example_shape = self._signature.example_shape
        # What the last operator shows the output to be, where the values alone might not.
        self.output = _ENDINGS.get(last.name) if (last := self.program.last_computed()) else None
        names = {node.name for node in self.program.nodes}
        self._mutates = any(name.endswith("_") for name in names)
        if self._device == "cpu":
            self.batch_values = 2**16 if any(kind in name for name in names for kind in _WIDENING) else 2**20
        if any(map(_trains, self.program.nodes)):
            raise InputError(
                "The model was exported in training mode, so dropout or batch norm makes its outputs vary. "
                f"Call `model.eval()` first: {EXPORT}"
            )

    def predict(self, batch: NDArray[Any]) -> NDArray[Any]:
        return in_fixed_batches(self._forward, batch, self._signature.least_batch, self._signature.most_batch)

    def with_weights(self, weights: Mapping[str, Any]) -> Target:
        tensors, aliases = self.program.tensors, self.program.aliases
        given = {aliases[name]: weight for name, weight in weights.items() if name in aliases}
        faults = {
            "are not in the architecture": [name for name in weights if name not in aliases],
            "are missing": [name for name in self.program.state if name not in given],
            "have another shape": [name for name, weight in given.items() if weight.shape != tensors[name].shape],
        }
        if any(faults.values()):
            found = "; ".join(f"{listing(names, 5)} {fault}" for fault, names in faults.items() if names)
            raise InputError(f"The weights do not fit: {found}. Save the whole `state_dict()` of the same network.")
        changed = copy.copy(self)
        changed.program = replace(
            self.program, tensors=tensors | {name: given[name].to(tensors[name]) for name in given}
        )
        return changed

    def network(self, output: OutputKind) -> Network:
        return as_network(self.program, self._signature, output, mutates=self._mutates)

    def _forward(self, batch: NDArray[Any]) -> NDArray[Any]:
        with torch.inference_mode():
            # An in-place operator could change the caller's batch.
            inputs = torch.from_numpy(batch).to(self._device, self._signature.dtype, copy=self._mutates)
            answer = self.program(inputs).cpu()
        return (answer.double() if answer.is_floating_point() else answer).numpy()


def _trains(node: Node) -> bool:
    named = node.named
    random = named.get("train") is True and bool(named.get("p") or named.get("dropout"))
    return random or (
        "batch_norm" in node.target and named.get("training") is True and named.get("running_mean") is not None
    )


def _is_pt2(upload: Upload) -> bool:
    return "archive_format" in upload.zipped or "serialized_exported_program.json" in upload.zipped


@model_format("pt2", _is_pt2)
def load(path: Path, loading: Loading) -> Target:
    archive = Archive(path)
    return Pt2Denoiser(archive, loading) if archive.denoises else Pt2Target(archive, loading)
