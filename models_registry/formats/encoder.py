"""Hugging Face image encoders, such as DINOv2, which place a cropped copy near its source."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate, normalize

from attacks.diffusion.matching import Pixels, Points
from models_registry.formats.backbone import Backbone, architectures
from models_registry.image_models import Encoder
from models_registry.loading import Upload, model_format
from models_registry.target import Loading, Target
from seepage.errors import explaining
from seepage.schemas.models import Inputs, ModelInfo

ARCHITECTURES = ("Dinov2Model", "Dinov2WithRegistersModel")
# DINOv2's own size, and one that costs a quarter of it and loses nothing of a small image.
LARGE, SMALL = 224, 112
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class DinoEncoder(Backbone, Encoder):
    format = "encoder"
    inputs = Inputs(kind="image")

    def describe(self) -> ModelInfo:
        with explaining("The encoder fails on a trial image", "Save it again and upload the whole folder."):
            self.embed(np.zeros((1, 3, 32, 32), dtype=np.uint8))
        return super().describe()

    @torch.inference_mode()
    def embed(self, pixels: Pixels) -> Points:
        side = SMALL if max(pixels.shape[-2:]) <= SMALL else LARGE
        mean, deviation = (torch.tensor(part, device=self.model.device)[:, None, None] for part in (MEAN, DEVIATION))
        parts = []
        for batch in torch.tensor(pixels).split(32):
            images = interpolate(batch[:, :3].to(self.model.device) / 255, (side, side), mode="bicubic", antialias=True)
            parts.append(normalize(self.model(pixel_values=(images - mean) / deviation).pooler_output))
        return torch.cat(parts)[:, None].cpu().numpy()


def _is_encoder(upload: Upload) -> bool:
    return any(name in ARCHITECTURES for name in architectures(upload.path))


@model_format("encoder", _is_encoder, ("transformers.modeling_utils",))
def load(path: Path, loading: Loading) -> Target:
    return DinoEncoder(path, loading.device)
