"""Hugging Face text and image classifiers: safetensors weights, and only the library's own classes."""

import copy
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from attacks.evidence import UnavailableError
from attacks.network import Mode, Network, Tensors, as_logits
from models_registry.data.records import Batch
from models_registry.extras import require
from models_registry.loading import Upload, model_format
from models_registry.plain_folders import has_whole_weights, strip_to_data
from models_registry.target import Loading, Target
from seepage.errors import InputError, listing
from seepage.schemas.models import Inputs, OutputKind

TOKENS_A_BATCH = {"cpu": 2048, "cuda": 65536}
CONVERT = """    from transformers import AutoModelFor{task}
    AutoModelFor{task}.from_pretrained("model").save_pretrained("model")"""


class HuggingFaceTarget(Target):
    format = "huggingface"
    output = "logits"

    def __init__(self, folder: Path, loading: Loading) -> None:
        library = require("transformers", "transformers", "huggingface")
        library.logging.disable_progress_bar()
        task = _vet(folder)
        self._device = loading.device
        local = {"local_files_only": True, "trust_remote_code": False}
        model, loaded = getattr(library, f"AutoModelFor{task}").from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **local
        )
        if missing := sorted(loaded["missing_keys"]):
            raise InputError(f"The weights lack {listing(missing, 5)}. Save the fine-tuned model with its head.")
        self.model, config = model.eval().to(self._device), model.config
        if config.num_labels > 1:
            self.classes = [str(config.id2label[index]) for index in range(config.num_labels)]
        if task == "SequenceClassification":
            self.inputs = Inputs(kind="text")
            if not any(
                file.name.startswith(("tokenizer.", "vocab", "spiece", "sentencepiece")) for file in folder.iterdir()
            ):
                raise InputError("The folder has no tokenizer. Add it with `tokenizer.save_pretrained(folder)`.")
            self._tokenizer = library.AutoTokenizer.from_pretrained(folder, **local)
            self._most_tokens = loading.spec.max_tokens or _trained_length(folder, self._tokenizer, config)
            return
        shape: list[Any] = [getattr(config, "num_channels", 3), None, None]
        own = loading.spec.preprocessing is None and (folder / "preprocessor_config.json").exists()
        self.inputs = Inputs(kind="image" if own else "array", shape=shape)
        side = getattr(config, "image_size", None)
        self.example_shape = [shape[0], side, side] if isinstance(side, int) else None
        self._processor: Any = own and library.AutoImageProcessor.from_pretrained(folder, backend="pil", **local)

    def predict(self, batch: Batch) -> NDArray[Any]:
        if self.inputs.kind == "text":
            return self._classify_texts(batch)
        return self._logits({"pixel_values": torch.tensor(self.encode(batch), dtype=torch.float32)})

    def encode(self, batch: Batch) -> NDArray[Any]:
        """Pixels, or tokens with -1 after the end of each text."""
        if self.inputs.kind != "text":
            return batch if isinstance(batch, np.ndarray) else self._pixels(batch)
        tokens = np.full((len(batch), self._most_tokens), -1, dtype=np.int32)
        for row, text in zip(tokens, self._tokenised(batch)["input_ids"], strict=True):
            row[: len(text)] = text
        return tokens

    def network(self, output: OutputKind) -> Network:
        model, padding = self.model, getattr(self.model.config, "pad_token_id", None)
        if self.inputs.kind == "text" and padding is None:
            raise UnavailableError("The model has no `pad_token_id`, so texts cannot share a batch. Set one.")
        norms = [module for module in model.modules() if isinstance(module, torch.nn.modules.batchnorm._BatchNorm)]

        def forward(inputs: torch.Tensor, tensors: Tensors, mode: Mode) -> torch.Tensor:
            named = {"pixel_values": inputs}
            if self.inputs.kind == "text":
                tokens = inputs[:, : max(int((inputs >= 0).sum(1).max()), 1)].long()
                named = {"input_ids": tokens.where(tokens >= 0, padding or 0), "attention_mask": (tokens >= 0).long()}
            model.train(mode != "eval")
            for module in norms:
                module.train(mode == "train")
            try:
                return as_logits(torch.func.functional_call(model, dict(tensors), (), named).logits)
            finally:
                model.eval()

        parameters = {name: weight.detach() for name, weight in model.named_parameters()}
        return Network(parameters, dict(model.named_buffers()), forward)

    def batch_size(self, shape: Sequence[int] | None) -> int:
        return 256 if self.inputs.kind == "text" else 16 if self._device == "cpu" else 128

    def with_weights(self, weights: Mapping[str, Any]) -> Target:
        changed = copy.deepcopy(self)
        state = changed.model.state_dict()
        given = {state[name].data_ptr() for name in weights if name in state}
        odd = [name for name in weights if name not in state or weights[name].shape != state[name].shape]
        if odd := odd + [name for name, tensor in state.items() if tensor.data_ptr() not in given]:
            raise InputError(
                f"The weights do not fit at {listing(odd, 5)}. Save the whole `state_dict()` of the same network."
            )
        changed.model.load_state_dict(weights, strict=False)
        return changed

    def _pixels(self, images: Batch) -> NDArray[Any]:
        grey = self.inputs.shape[0] == 1
        return np.stack(self._processor([image.convert("L") if grey else image for image in images])["pixel_values"])

    def _tokenised(self, texts: list[str]) -> Any:
        return self._tokenizer(texts, truncation=True, max_length=self._most_tokens)

    def _classify_texts(self, texts: list[str]) -> NDArray[Any]:
        """Texts of like length go together, so that little time is spent on padding."""
        encoded = self._tokenised(texts)
        lengths = np.array([len(tokens) for tokens in encoded["input_ids"]])
        order, parts, start = np.argsort(-lengths, kind="stable"), [], 0
        pads = self._tokenizer.pad_token is not None and self.model.config.pad_token_id is not None
        while start < len(order):
            rows = order[
                start : start + (max(TOKENS_A_BATCH[self._device] // max(lengths[order[start]], 1), 1) if pads else 1)
            ]
            chosen = {name: [values[row] for row in rows] for name, values in encoded.items()}
            parts.append(self._logits(self._tokenizer.pad(chosen, padding=pads, return_tensors="pt")))
            start += len(rows)
        return np.concatenate(parts)[np.argsort(order)]

    def _logits(self, inputs: Mapping[str, torch.Tensor]) -> NDArray[Any]:
        with torch.inference_mode():
            return self.model(**{name: value.to(self._device) for name, value in inputs.items()}).logits.cpu().numpy()


def _vet(folder: Path) -> str:
    """Strip our copy of the folder down to plain data, and return the model's task."""
    strip_to_data(folder)
    config = json.loads((folder / "config.json").read_bytes())
    names = config.get("architectures") or []
    task = next(
        (task for task in ("SequenceClassification", "ImageClassification") if any(task in name for name in names)),
        None,
    )
    if task is None or config.get("problem_type") in ("regression", "multi_label_classification"):
        raise InputError(
            f"The model ({listing(names)}, {config.get('problem_type') or 'no problem type'}) is not a text or image "
            "classifier with one label per record. Regression and multi-label models cannot be audited."
        )
    if not has_whole_weights(folder):
        raise InputError(
            "The folder lacks whole weights in safetensors, and pickled ones can run code. Merge any adapter, and "
            f"convert it on your own machine.\n{CONVERT.format(task=task)}"
        )
    return task


def _trained_length(folder: Path, tokenizer: Any, config: Any) -> int:
    """A tokenizer that is saved after training remembers where it cut the texts."""
    saved = folder / "tokenizer.json"
    truncation = json.loads(saved.read_bytes()).get("truncation") if saved.exists() else None
    limits = (
        truncation and truncation["max_length"],
        tokenizer.model_max_length,
        getattr(config, "max_position_embeddings", None),
    )
    return min(8192, *filter(None, limits))


def _is_hugging_face(upload: Upload) -> bool:
    config = upload.path / "config.json"
    return config.is_file() and b'"model_type"' in config.read_bytes() and not any(upload.path.glob("*.onnx"))


@model_format(
    "huggingface",
    _is_hugging_face,
    ("transformers.modeling_utils", "transformers.models.auto.tokenization_auto"),
)
def load(path: Path, loading: Loading) -> Target:
    return HuggingFaceTarget(path, loading)
