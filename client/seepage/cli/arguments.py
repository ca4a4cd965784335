"""Read the values of `seepage audit`'s options."""

import json
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seepage.errors import Fault, InputError
from seepage.packing import ADAPTER
from seepage.schemas.datasets import DatasetSpec
from seepage.schemas.jobs import AttackChoice
from seepage.schemas.runs import MANIFEST

Arguments = Mapping[str, Any]
HUB, S3 = "hf://", "s3://"


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def is_local(source: str) -> bool:
    return os.path.exists(source)  # noqa: PTH110


def is_bare(source: str) -> bool:
    """Whether a model is weights with no network: a safetensors file, a LoRA, or a federated run."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            return any(Path(name).name == MANIFEST for name in archive.namelist())
    adapter = Path(source, ADAPTER).exists() and not Path(source, "model_index.json").exists()
    return adapter or source.endswith(".safetensors") or Path(source, MANIFEST).exists()


def read_json(arguments: Arguments, name: str) -> Any:
    if (text := arguments[name]) is None:
        return None
    try:
        return json.loads(text if text.lstrip().startswith(("{", "[")) else Path(text).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(Fault(flag(name), f"It must be JSON, or the path of a JSON file ({error}).")) from error


def read_list(arguments: Arguments, name: str) -> list[str] | None:
    return None if arguments[name] is None else [item.strip() for item in arguments[name].split(",")]


def read_attack(text: str) -> AttackChoice:
    name, _, rest = text.partition(":")
    pairs = [pair.partition("=") for pair in rest.split(",") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise InputError(Fault("--attack", f"'{text}' is not of the form NAME:option=value,option=value."))
    # The service's schema gives each value its type.
    return AttackChoice(
        name=name.strip(), options={key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    )


def read_policy(arguments: Arguments) -> Any:
    text = arguments["policy"] or "default"
    return text if re.fullmatch(r"[\w-]+", text) and not is_local(text) else read_json(arguments, "policy")


def dataset_fields(arguments: Arguments) -> dict[str, Any]:
    fields = {name: arguments[name] for name in DatasetSpec.model_fields} | {"columns": read_list(arguments, "columns")}
    return {name: value for name, value in fields.items() if value is not None}


def model_fields(arguments: Arguments) -> dict[str, Any]:
    """Those that hold for every version that the command registers."""
    fields = {name: arguments[name] for name in ("max_tokens", "output", "output_name")}
    fields |= {
        "preprocessing": read_json(arguments, "preprocessing"),
        "denoiser": read_json(arguments, "denoiser"),
        "classes": read_list(arguments, "classes"),
    }
    return {name: value for name, value in fields.items() if value is not None}


def endpoint_fields(arguments: Arguments, url: str) -> dict[str, Any]:
    headers = [os.path.expandvars(header).partition(":") for header in arguments["header"] or ()]
    settings = read_json(arguments, "endpoint") or {}
    if not all(colon for _, colon, _ in headers) or not isinstance(settings, dict):
        raise InputError("--header must be of the form 'Name: value', and --endpoint a JSON object.")
    return {
        "endpoint": settings | {"url": url},
        "inputs": read_json(arguments, "inputs"),
        "headers": {name.strip(): value.strip() for name, _, value in headers},
    }
