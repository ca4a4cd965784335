"""A recorded federated run: a manifest and safetensors files. As a model, it is its last aggregate."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file

from attacks.federated.rounds import Run, Watched
from attacks.network import Network
from models_registry.archives import head
from models_registry.loading import Upload, model_format
from models_registry.target import Loading, Target
from seepage.errors import Fault, InputError, listing
from seepage.schemas.runs import FORMAT, MANIFEST, Manifest


@dataclass(frozen=True)
class Recording:
    folder: Path
    manifest: Manifest

    def over(self, network: Network) -> Run:
        def pair(before: str, after: str) -> tuple[Network, Network]:
            return network.holding(load_file(self.folder / before)), network.holding(load_file(self.folder / after))

        uploads: dict[str, dict[int, Watched]] = {}
        for entry in self.manifest.rounds:
            for client, file in entry.uploads.items():
                uploads.setdefault(client, {})[entry.round] = partial(pair, entry.sent, file)
        return Run({entry.round: partial(pair, entry.sent, entry.aggregate) for entry in self.manifest.rounds}, uploads)


def _shapes(path: Path) -> dict[str, list[int]]:
    with safe_open(path, "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def _is_run(upload: Upload) -> bool:
    return (upload.path / MANIFEST).is_file() and FORMAT.encode() in head(upload.path / MANIFEST, 2**26)


@model_format("federated-run", _is_run)
def load(folder: Path, loading: Loading) -> Target:
    if loading.architecture is None:
        message = "A run holds weights but no network. Name a registered .pt2 or Hugging Face model."
        raise InputError(Fault("architecture", message))
    manifest = Manifest.model_validate_json((folder / MANIFEST).read_text(encoding="utf-8-sig"))
    files = sorted(
        {file for entry in manifest.rounds for file in (entry.sent, entry.aggregate, *entry.uploads.values())}
    )
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise InputError(f"The run lacks {listing(missing, 5)}. Upload the recorder's whole folder.")
    last = folder / max(manifest.rounds, key=lambda entry: entry.round).aggregate
    target, shapes = loading.architecture.with_weights(load_file(last)), _shapes(last)
    if odd := [file for file in files if _shapes(folder / file) != shapes]:
        raise InputError(f"The tensors of {listing(odd, 5)} are not those of the last aggregate. Record whole models.")
    target.format, target.recording = "federated-run", Recording(folder, manifest)
    return target
