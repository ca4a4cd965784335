"""Hugging Face models as they are published, with no classifier's head. One can be the `base` of a fine-tuning."""

import json
from pathlib import Path
from typing import NoReturn

import torch

from attacks.evidence import UnavailableError
from attacks.network import Network
from models_registry.extras import require
from models_registry.loading import Upload, model_format
from models_registry.plain_folders import has_whole_weights, strip_to_data
from models_registry.target import Loading, NonClassifier, Target
from seepage.errors import InputError
from seepage.schemas.models import Inputs, ModelInfo, OutputKind

PRETRAINED = ("Model", "ForMaskedLM", "ForCausalLM", "ForPreTraining")


class Backbone(NonClassifier):
    format = "backbone"
    inputs = Inputs(kind="array")

    def __init__(self, folder: Path, device: str) -> None:
        library = require("transformers", "transformers", "huggingface")
        library.logging.disable_progress_bar()
        strip_to_data(folder)
        if not has_whole_weights(folder):
            raise InputError("The folder lacks whole weights in safetensors. Save it again with `save_pretrained`.")
        local = {"local_files_only": True, "trust_remote_code": False, "use_safetensors": True}
        model, loaded = library.AutoModel.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **local
        )
        self.model, self._made_up = model.eval().to(device), set(loaded["missing_keys"])

    def describe(self) -> ModelInfo:
        return ModelInfo(format=self.format, inputs=self.inputs, output="embeddings", differentiable=True)

    def network(self, output: OutputKind) -> Network:
        """Its weights, under the names that they have inside a classifier."""

        def forward(*_: object) -> NoReturn:
            raise UnavailableError("A model with no classifier's head gives no scores.")

        prefix = f"{self.model.base_model_prefix}."
        parameters, buffers = (
            {prefix + name: tensor.detach() for name, tensor in named if name not in self._made_up}
            for named in (self.model.named_parameters(), self.model.named_buffers())
        )
        return Network(parameters, buffers, forward)


def architectures(folder: Path) -> list[str]:
    try:
        return list(map(str, json.loads((folder / "config.json").read_bytes())["architectures"]))
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return []


def _is_backbone(upload: Upload) -> bool:
    names, exported = architectures(upload.path), any(upload.path.glob("*.onnx"))
    headless = any(name.endswith(PRETRAINED) and not name.startswith("Dinov2") for name in names)
    return headless and not exported


@model_format("backbone", _is_backbone, ("transformers.modeling_utils",))
def load(path: Path, loading: Loading) -> Target:
    return Backbone(path, loading.device)
