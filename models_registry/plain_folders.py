"""Strip our copy of a Hugging Face folder down to plain data, before any library reads it."""

import json
from pathlib import Path
from typing import Any

from seepage.errors import InputError, listing

SUFFIXES = (".json", ".safetensors", ".txt", ".model")
# The parts of a diffusers pipeline that an audit uses.
COMPONENTS = ("unet", "scheduler", "vae", "text_encoder", "tokenizer")
# Each of these makes the library import, download or unpickle something that the file chooses.
REFUSED_KEYS = ("auto_map", "quantization_config", "transformers_weights", "configuration_files", "backbone")
IGNORED_KEYS = ("attn_implementation", "experts_implementation")


def strip_to_data(folder: Path) -> None:
    for file in folder.rglob("*"):
        if file.is_file() and (file.suffix not in SUFFIXES or file.parent != folder):
            file.unlink()
    for file in folder.glob("*config.json"):
        file.write_text(json.dumps(json.loads(file.read_bytes(), object_hook=_plain_settings)))


def has_whole_weights(folder: Path, stem: str = "model") -> bool:
    """Whether they are all in safetensors files of the folder itself, with no adapter that names others."""
    index = folder / f"{stem}.safetensors.index.json"
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {f"{stem}.safetensors"}
    present = {file.name for file in folder.glob(f"{stem}*.safetensors")}
    return shards <= present and not (folder / "adapter_config.json").exists()


def _plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    if refused := [key for key in REFUSED_KEYS if settings.get(key)]:
        raise InputError(
            f"The model's configuration sets {listing(refused)}, which would load code. Use an unquantised "
            "architecture that the library has built in, or audit the model behind an endpoint."
        )
    private = [key for key in settings if key.startswith("_") and key != "__type"]
    return {
        key: value
        for key, value in settings.items()
        if key not in (*private, *IGNORED_KEYS) and not key.endswith("_file")
    }
