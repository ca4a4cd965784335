"""Tiny diffusion models: pipelines with random weights, and an exact denoiser that has memorised its images."""

import json
import string

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import interpolate

from attacks.diffusion.denoiser import Denoiser
from attacks.diffusion.noise import Noise
from attacks.diffusion.sampling import Drawing
from attacks.diffusion.schedule import Continuous
from models_registry.loading import load_target
from models_registry.target import Loading
from seepage.schemas.models import ModelSpec

SMALL = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}


def pictures(count, seed, side=8):
    """Smooth random images, as uint8 (count, 3, side, side)."""
    coarse = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    return (interpolate(coarse, side, mode="bilinear") * 255).byte().numpy()


def save_pictures(folder, images, captions=None):
    folder.mkdir(parents=True)
    for row, image in enumerate(images):
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{row:03}.png")
        if captions:
            (folder / f"{row:03}.txt").write_text(captions[row])
    return folder


class Memoriser(nn.Module):
    """The posterior mean when the data are `images`, each blurred by a little noise."""

    def __init__(self, images, blur=0.01):
        super().__init__()
        self.register_buffer("images", torch.tensor(images).flatten(1) / 127.5 - 1)
        self.blur = blur

    def forward(self, noisy, sigma):
        flat, spread = noisy.flatten(1), sigma[:, None] ** 2 + self.blur**2
        images = self.images.to(flat.dtype)
        centre = ((flat @ images.T - images.square().sum(1) / 2) / spread).softmax(1) @ images
        return (centre + self.blur**2 / spread * (flat - centre)).view_as(noisy)

    def denoiser(self, device):
        self.to(device)
        return Denoiser(lambda noisy, sigma, _: self(noisy, sigma), Continuous(), (3, 8, 8), device)


def export_denoiser(module, path, *further, side=8):
    example = (torch.zeros(2, 3, side, side), *(further or [torch.ones(2)]))
    program = torch.export.export(module.eval(), example, dynamic_shapes=[{0: torch.export.Dim.AUTO}] * len(example))
    torch.export.save(program, path)
    return path


def drawing(denoiser, count, seed=0, prompt="1"):
    return Drawing(denoiser, Noise.of(seed, range(count), denoiser.device), [prompt] * count)


def load(path, architecture=None, **spec):
    return load_target(path, Loading(ModelSpec(**spec), "cpu", architecture))


def pixel_pipeline(scheduler, seed=0, **settings):
    from diffusers import DDPMPipeline, UNet2DModel

    torch.manual_seed(seed)
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    return DDPMPipeline(UNet2DModel(8, **SMALL, **blocks, **settings).eval(), scheduler)


def stable_diffusion(folder):
    """It draws 16 x 16 images. `folder` receives its tokenizer's files."""
    from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    words = ["<|startoftext|>", "<|endoftext|>", *letters]
    (folder / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = CLIPTextConfig(vocab_size=len(words), max_position_embeddings=12, bos_token_id=0, eos_token_id=1, **sizes)
    unet = UNet2DConditionModel(
        8,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=16,
        attention_head_dim=2,
        **SMALL,
    )
    vae = AutoencoderKL(down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **SMALL)
    schedule = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
    pipeline = StableDiffusionPipeline(
        vae.eval(),
        CLIPTextModel(text).eval(),
        CLIPTokenizer.from_pretrained(folder, model_max_length=12),
        unet.eval(),
        PNDMScheduler(skip_prk_steps=True, **schedule),
        None,
        None,
        requires_safety_checker=False,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def add_lora(pipeline, folder):
    """Give the pipeline a random LoRA whose alpha is not its rank, and save that."""
    from peft import LoraConfig, get_peft_model_state_dict

    config = LoraConfig(r=2, lora_alpha=6, target_modules=["to_q", "to_v"], init_lora_weights=False)
    pipeline.unet.add_adapter(config)
    layers = get_peft_model_state_dict(pipeline.unet)
    pipeline.save_lora_weights(folder, unet_lora_layers=layers, unet_lora_adapter_metadata=config.to_dict())
    return folder


def as_images(samples):
    return np.asarray(samples.clamp(-1, 1).permute(0, 2, 3, 1) / 2 + 0.5)
