"""MLflow model folders. Only the flavour's own file is read: never `code`, a loader module or trusted types."""

import json
import shutil
from pathlib import Path
from typing import Any

import yaml

from models_registry.loading import load_target, model_format
from models_registry.target import Loading, Target
from seepage.errors import InputError, listing

# The key under which each flavour names its file or folder.
FLAVOURS = {
    "pytorch": "model_data",
    "sklearn": "pickled_model",
    "onnx": "data",
    "xgboost": "data",
    "lightgbm": "data",
    "transformers": "model_binary",
}


@model_format("mlflow", lambda upload: (upload.path / "MLmodel").is_file())
def load(folder: Path, loading: Loading) -> Target:
    manifest = yaml.safe_load((folder / "MLmodel").read_bytes())
    flavours = manifest["flavors"]
    name = next((name for name, key in FLAVOURS.items() if key in flavours.get(name, ())), None)
    if name is None:
        raise InputError(
            f"The MLflow model has the flavours {listing(flavours)}, and none holds weights that can be read without "
            f"running its code. Log it as one of {listing(FLAVOURS)}, or audit it behind `mlflow models serve`."
        )
    inner = (folder / flavours[name][FLAVOURS[name]]).resolve()
    if not (folder.resolve() in inner.parents and inner.exists()):
        raise InputError(f"The {name} flavour names a file that is not in the folder. Upload the whole model folder.")
    for component in ("tokenizer", "image_processor"):
        if name == "transformers" and (source := folder / "components" / component).is_dir():
            shutil.copytree(source, inner, dirs_exist_ok=True)
    target = load_target(inner, loading)
    columns = _signature_columns(manifest)
    if target.inputs.kind == "array" and target.inputs.shape == [len(columns)]:
        target.inputs = target.inputs.model_copy(update={"columns": columns})
    return target


def _signature_columns(manifest: dict[str, Any]) -> list[str]:
    inputs = json.loads((manifest.get("signature") or {}).get("inputs") or "[]")
    return [item["name"] for item in inputs if item.get("type") != "tensor" and isinstance(item.get("name"), str)]
