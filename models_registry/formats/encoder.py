"""Hugging Face image encoders, such as DINOv2, which place a cropped copy near its source."""

import json
from pathlib import Path

import torch
from torch.nn.functional import interpolate, normalize

from attacks.diffusion.matching import Pixels, Points
from models_registry.extras import require
from models_registry.image_models import Encoder
from models_registry.loading import Upload, model_format
from models_registry.plain_folders import has_whole_weights, strip_to_data
from models_registry.target import Loading, Target
from seepage.errors import InputError
from seepage.schemas.models import Inputs

ARCHITECTURES = ("Dinov2Model", "Dinov2WithRegistersModel")
# DINOv2's own size, and one that costs a quarter of it and loses nothing of a small image.
LARGE, SMALL = 224, 112
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class DinoEncoder(Encoder):
    format = "encoder"
    inputs = Inputs(kind="image")

    def __init__(self, folder: Path, device: str) -> None:
        library = require("transformers", "transformers", "huggingface")
        library.logging.disable_progress_bar()
        strip_to_data(folder)
        if not has_whole_weights(folder):
            raise InputError("The folder lacks whole weights in safetensors. Save it again with `save_pretrained`.")
        kind = getattr(library, _architecture(folder) or "")
        self._model = kind.from_pretrained(folder, use_safetensors=True, dtype=torch.float32, local_files_only=True)
        self._model.eval().to(device)
        self._device = device

    @torch.inference_mode()
    def embed(self, pixels: Pixels) -> Points:
        side = SMALL if max(pixels.shape[-2:]) <= SMALL else LARGE
        mean, deviation = (torch.tensor(part, device=self._device)[:, None, None] for part in (MEAN, DEVIATION))
        parts = []
        for batch in torch.tensor(pixels).split(32):
            images = interpolate(batch[:, :3].to(self._device) / 255, (side, side), mode="bicubic", antialias=True)
            parts.append(normalize(self._model(pixel_values=(images - mean) / deviation).pooler_output))
        return torch.cat(parts)[:, None].cpu().numpy()


def _architecture(folder: Path) -> str | None:
    config = folder / "config.json"
    text = config.read_bytes() if config.is_file() else b""
    return next((name for name in ARCHITECTURES if json.dumps(name).encode() in text), None)


def _is_encoder(upload: Upload) -> bool:
    return _architecture(upload.path) is not None


@model_format("encoder", _is_encoder, ("transformers.modeling_utils",))
def load(path: Path, loading: Loading) -> Target:
    return DinoEncoder(path, loading.device)
