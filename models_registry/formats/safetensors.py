"""Bare safetensors weights, laid over the network of another registered version."""

from pathlib import Path

from models_registry.loading import model_format
from models_registry.target import Loading, Target
from seepage.errors import Fault, InputError


# The file opens with the length of its JSON header, in eight bytes.
@model_format("safetensors", lambda upload: upload.head[4:9] == b"\0\0\0\0{")
def load(path: Path, loading: Loading) -> Target:
    if loading.architecture is None:
        message = "A safetensors file holds weights but no network. Name the registered model that they fit."
        raise InputError(Fault("architecture", message))
    target = loading.architecture.with_weights_file(path)
    target.format = "safetensors"
    return target
