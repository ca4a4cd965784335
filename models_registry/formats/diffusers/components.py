"""Read the parts of a pipeline's folder."""

import json
from pathlib import Path
from typing import Any, get_args

import torch

from attacks.diffusion.schedule import Continuous, Discrete, Schedule
from models_registry.extras import require
from models_registry.plain_folders import COMPONENTS, has_whole_weights, strip_to_data
from seepage.errors import InputError, listing
from seepage.schemas.models import Prediction

INDEX = "model_index.json"
NETWORKS = {
    "unet": ("UNet2DModel", "UNet2DConditionModel"),
    "vae": ("AutoencoderKL",),
    "text_encoder": ("CLIPTextModel",),
}
UNUSED = ("safety_checker", "feature_extractor", "image_encoder")
DISCRETE = ("DDPM", "DDIM", "PNDM", "LMS", "Euler", "Heun", "DPMSolver", "UniPC", "DEIS", "KDPM2")
SUPPORTED = "Seepage reads pipelines of a UNet2DModel, and Stable Diffusion 1 and 2. Export any other as a .pt2."


def read_index(folder: Path) -> dict[str, str]:
    """The class of each component."""
    entries = json.loads((folder / INDEX).read_bytes()).items()
    named = {name: entry[1] for name, entry in entries if isinstance(entry, list) and entry[1] and name not in UNUSED}
    odd = [kind for name, kind in named.items() if name not in COMPONENTS or kind not in NETWORKS.get(name, [kind])]
    wanted = set(COMPONENTS) if named.get("unet") == "UNet2DConditionModel" else {"unet", "scheduler"}
    if odd or named.keys() != wanted:
        raise InputError(f"The pipeline is made of {listing(odd or named.values())}. {SUPPORTED}")
    return named


def load_network(folder: Path, name: str, kind: str) -> Any:
    textual = name == "text_encoder"
    library = require("transformers" if textual else "diffusers", "diffusers transformers", "diffusion")
    library.utils.logging.disable_progress_bar()
    part, stem = _part(folder, name), "model" if textual else "diffusion_pytorch_model"
    strip_to_data(part)
    if (half := part / f"{stem}.fp16.safetensors").exists() and not has_whole_weights(part, stem):
        half.rename(part / f"{stem}.safetensors")
    if not has_whole_weights(part, stem):
        raise InputError(
            f"The {name} lacks whole weights in safetensors, and pickled ones can run code. Convert it on your own "
            "machine.\n    from diffusers import DiffusionPipeline\n"
            '    DiffusionPipeline.from_pretrained("model").save_pretrained("model")'
        )
    precision = {"dtype" if textual else "torch_dtype": torch.float32}
    network, loaded = getattr(library, kind).from_pretrained(
        part, use_safetensors=True, local_files_only=True, output_loading_info=True, **precision
    )
    if missing := sorted(loaded["missing_keys"]):
        raise InputError(f"The weights of the {name} lack {listing(missing, 5)}. Save the pipeline again.")
    return network.eval().requires_grad_(False)


def load_tokenizer(folder: Path) -> Any:
    strip_to_data(part := folder / "tokenizer")
    library = require("transformers", "transformers", "diffusion")
    return library.CLIPTokenizer.from_pretrained(part, local_files_only=True)


def load_schedule(folder: Path, kind: str) -> Schedule:
    library = require("diffusers", "diffusers", "diffusion")
    config = json.loads((_part(folder, "scheduler") / "scheduler_config.json").read_bytes())
    config = {name: value for name, value in config.items() if not name.startswith("_")}
    prediction = config.get("prediction_type", "epsilon")
    # An EDM scheduler uses the same words for other things.
    if kind.startswith("EDM"):
        own = library.EDMEulerScheduler.from_config(config).config
        return Continuous(own.sigma_min, own.sigma_max, own.sigma_data, -1 if prediction == "v_prediction" else 1)
    if not kind.startswith(DISCRETE) or prediction not in get_args(Prediction):
        raise InputError(f"The model's scheduler ({listing([kind, prediction])}) is not one of DDPM or EDM.")
    scheduler = library.DDPMScheduler.from_config(config)
    return Discrete.of(scheduler.betas.numpy(), prediction, scheduler.config.variance_type or "fixed_small")


def _part(folder: Path, name: str) -> Path:
    """Early pipelines keep everything in one folder."""
    return folder / name if (folder / name).is_dir() else folder
