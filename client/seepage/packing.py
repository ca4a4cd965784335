"""Folders travel as zips. The same files always give the same bytes, and so the same hash."""

import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from seepage.errors import InputError

# What a trainer leaves beside a model: large, and never read.
TRAINING_STATE = ("checkpoint-*", "optimizer.pt", "runs")
ADAPTER = "pytorch_lora_weights.safetensors"
MODEL_FILES = ("config.json", "model_index.json", ADAPTER)


def zip_files(files: Iterable[tuple[str, IO[bytes]]], target: Path) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        for name, source in files:
            with closing(source), archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                shutil.copyfileobj(source, entry, 2**20)


def zip_folder(folder: Path, target: Path) -> None:
    zip_files(((path.relative_to(folder).as_posix(), path.open("rb")) for path in _files(folder)), target)


def _files(folder: Path) -> Iterator[Path]:
    skipped = (".*", *(TRAINING_STATE if any((folder / name).exists() for name in MODEL_FILES) else ()))
    for path in sorted(folder.iterdir()):
        if not any(map(path.match, skipped)):
            yield from _files(path) if path.is_dir() else [path]


@contextmanager
def packed(path: Path) -> Iterator[Path]:
    """One file to upload: the file itself, or a zip of a folder or of an ONNX model with its external data."""
    if not path.exists():
        raise InputError(f"There is no file or folder '{path}'. Check the path.")
    beside = (
        [path.with_name(name) for name in (f"{path.name}.data", f"{path.name}_data")] if path.suffix == ".onnx" else []
    )
    beside = [file for file in beside if file.is_file()]
    if path.is_file() and not beside:
        yield path
        return
    with TemporaryDirectory() as scratch:
        archive = Path(scratch, "upload.zip")
        if path.is_dir():
            zip_folder(path, archive)
        else:
            zip_files(((file.name, file.open("rb")) for file in (path, *beside)), archive)
        yield archive
