"""A diffusers pipeline as a denoiser."""

import copy
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from attacks.diffusion.denoiser import Condition, Denoiser, Latents, Meter
from models_registry.extras import require
from models_registry.formats.diffusers.components import (
    INDEX,
    NETWORKS,
    load_network,
    load_schedule,
    load_tokenizer,
    read_index,
)
from models_registry.image_models import DiffusionTarget, usual_batch
from models_registry.loading import model_format
from models_registry.target import Loading, Target
from seepage.errors import Fault, InputError, listing
from seepage.packing import ADAPTER
from seepage.schemas.models import Inputs


class DiffusersTarget(DiffusionTarget):
    format = "diffusers"

    def __init__(self, folder: Path, loading: Loading) -> None:
        named = read_index(folder)
        self._device, self._schedule = loading.device, load_schedule(folder, named["scheduler"])
        self._networks = {name: load_network(folder, name, named[name]) for name in NETWORKS if name in named}
        self._tokenizer: Any = load_tokenizer(folder) if "tokenizer" in named else None
        unet = self._networks["unet"]
        if self._tokenizer is not None:
            self.conditioning = "text"
        elif unet.class_embedding is not None:
            count = unet.config.num_class_embeds
            self.conditioning, self.classes = "class", loading.spec.classes or list(map(str, range(count or 0)))
            if len(self.classes) != (count or len(self.classes)) or not self.classes:
                raise InputError(Fault("classes", f"Give the model's {count or 'own'} classes, in order."))
        self._assemble()

    def with_weights_file(self, path: Path) -> Target:
        """A LoRA, or else other weights for the UNet."""
        weights, changed = load_file(path), copy.copy(self)
        changed._networks = {
            name: part if name == "vae" else copy.deepcopy(part) for name, part in self._networks.items()
        }
        if any("lora" in name.lower() for name in weights):
            changed._fuse(path)
            changed.without_adapter = self.denoiser
            if changed._same_weights(self):
                raise InputError("The LoRA changes no weight of that model. Name the one that it was trained on.")
        else:
            state = changed._networks["unet"].state_dict()
            if odd := sorted(state.keys() ^ weights.keys()):
                raise InputError(f"The weights do not fit at {listing(odd, 5)}. Save a LoRA, or the UNet's own.")
            changed._networks["unet"].load_state_dict(weights)
        changed._assemble()
        return changed

    def _fuse(self, path: Path) -> None:
        require("peft", "peft", "diffusion")
        library = require("diffusers", "diffusers", "diffusion")
        if self._tokenizer is None:
            raise InputError("Only a LoRA for Stable Diffusion can be read. Merge it, and upload the pipeline.")
        unused = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
        pipeline = library.StableDiffusionPipeline(
            **self._networks, tokenizer=self._tokenizer, scheduler=library.DDIMScheduler(), **unused
        )
        # The library finds the adapter's scale in the file's header, and knows the file by its name.
        with tempfile.TemporaryDirectory() as folder:
            shutil.copyfile(path, Path(folder, ADAPTER))
            pipeline.load_lora_weights(folder, weight_name=ADAPTER, use_safetensors=True, local_files_only=True)
        pipeline.fuse_lora()
        pipeline.unload_lora_weights()

    def _same_weights(self, other: "DiffusersTarget") -> bool:
        theirs = {name: network.state_dict() for name, network in other._networks.items()}
        return all(
            torch.equal(weight, theirs[name][key])
            for name, network in self._networks.items()
            for key, weight in network.state_dict().items()
        )

    def _assemble(self) -> None:
        for network in self._networks.values():
            # Convolutions are fastest with the channels last.
            network.to(self._device, memory_format=torch.channels_last).eval().requires_grad_(False)
        unet, vae = self._networks["unet"], self._networks.get("vae")
        side = unet.config.sample_size
        if not side:
            raise InputError("The UNet's config has no `sample_size`. Set it to the size that it was trained at.")
        shape = (unet.config.in_channels, *((side, side) if isinstance(side, int) else side))
        scale = 2 ** (len(vae.config.block_out_channels) - 1) if vae else 1
        channels = vae.config.in_channels if vae else shape[0]
        self.inputs = Inputs(kind="array", shape=[channels, shape[1] * scale, shape[2] * scale])
        self.size = unet.num_parameters()
        self.denoiser = Denoiser(
            self._predict,
            self._schedule,
            shape,
            self._device,
            Meter(usual_batch(shape, self._device)),
            embed={"text": self._embed, "class": self.class_numbers}.get(self.conditioning),
            latents=Latents(self._encode, self._decode) if vae else None,
        )

    def _predict(self, scaled: Tensor, times: Tensor, condition: Condition) -> Tensor:
        given = () if self.conditioning == "none" else (condition,)
        return self._networks["unet"](scaled.contiguous(memory_format=torch.channels_last), times, *given).sample

    @torch.no_grad()
    def _embed(self, prompts: Sequence[str]) -> Tensor:
        encoder, distinct = self._networks["text_encoder"], {text: at for at, text in enumerate(dict.fromkeys(prompts))}
        length = min(self._tokenizer.model_max_length, encoder.config.max_position_embeddings)
        tokens = self._tokenizer(
            list(distinct), padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        return encoder(tokens.input_ids.to(self._device))[0][[distinct[text] for text in prompts]]

    def _encode(self, images: Tensor) -> Tensor:
        vae = self._networks["vae"]
        return vae.encode(images).latent_dist.mean * vae.config.scaling_factor

    def _decode(self, latents: Tensor) -> Tensor:
        vae = self._networks["vae"]
        return vae.decode(latents / vae.config.scaling_factor).sample


@model_format("diffusers", lambda upload: (upload.path / INDEX).is_file(), ("diffusers.models.unets.unet_2d",))
def load(path: Path, loading: Loading) -> Target:
    adapters = list(path.glob("*lora*.safetensors"))
    if len(adapters) > 1:
        raise InputError(f"The folder holds several LoRAs ({listing(file.name for file in adapters)}). Keep one.")
    target = DiffusersTarget(path, loading)
    return target.with_weights_file(adapters[0]) if adapters else target
