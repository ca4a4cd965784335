"""Recognise a model's format from its contents, and load it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from attacks.discovery import import_all
from models_registry import archives, formats
from models_registry.target import Loading, Target
from seepage.errors import InputError, explaining, listing

CORE_LIBRARIES = ("seepage", "torch", "numpy", "scipy", "sklearn", "pandas", "PIL")


@dataclass(frozen=True)
class Upload:
    """A file or folder whose format is not yet known."""

    path: Path

    @cached_property
    def head(self) -> bytes:
        return archives.head(self.path, 4096)

    @cached_property
    def zipped(self) -> list[str]:
        """The names inside a zip archive."""
        if not archives.is_zip(self.path):
            return []
        with archives.open_zip(self.path) as archive:
            return list(archives.contents(archive))


Loader = Callable[[Path, Loading], Target]


@dataclass(frozen=True)
class Format:
    name: str
    recognise: Callable[[Upload], bool]
    load: Loader
    runtime: tuple[str, ...]
    """Slow imports, which a worker makes once for all its jobs."""
    last_resort: bool
    """Whether other formats can look like this one."""


_declared: dict[str, Format] = {}


def model_format(
    name: str,
    recognise: Callable[[Upload], bool],
    runtime: tuple[str, ...] = (),
    *,
    last_resort: bool = False,
) -> Callable[[Loader], Loader]:
    def declare(load: Loader) -> Loader:
        _declared[name] = Format(name, recognise, load, runtime, last_resort)
        return load

    return declare


@cache
def known_formats() -> dict[str, Format]:
    import_all(formats)
    return dict(sorted(_declared.items(), key=lambda item: (item[1].last_resort, item[0])))


def library_versions(format_name: str) -> dict[str, str]:
    """Of everything that a format's scores depend on. The model must have been loaded."""
    runtime = known_formats()[format_name].runtime if format_name in known_formats() else ()
    names = [*CORE_LIBRARIES, *(module.partition(".")[0] for module in runtime)]
    return {name: str(sys.modules[name].__version__) for name in names if name in sys.modules}


def load_target(path: Path, loading: Loading) -> Target:
    upload = Upload(archives.gunzipped(path))
    if upload.zipped and _recognise(upload) is None:
        upload, loading = Upload(archives.extract(upload.path)), replace(loading, unpacked=True)
    if upload.path.is_dir() and _recognise(upload) is None:
        upload = _only_model(upload.path)
    found = _recognise(upload)
    if found is None:
        raise InputError(
            "The file is not a model in any format that Seepage reads. Upload a torch .pt2, ONNX, skops, XGBoost, "
            "LightGBM or safetensors file, a Hugging Face, diffusers or MLflow folder, or a table of saved predictions."
        )
    with explaining(f"The {found.name} model cannot be read", "Save it again and upload the whole file."):
        return found.load(upload.path, loading)


def _recognise(upload: Upload) -> Format | None:
    return next((found for found in known_formats().values() if found.recognise(upload)), None)


def _only_model(folder: Path) -> Upload:
    files = [Upload(path) for path in sorted(folder.iterdir()) if path.is_file()]
    found = [(upload, kind) for upload in files if (kind := _recognise(upload))]
    models = [upload for upload, kind in found if not kind.last_resort] or [upload for upload, _ in found]
    if len(models) > 1:
        names = listing(upload.path.name for upload in models)
        raise InputError(f"The folder holds several models ({names}). Upload one of them.")
    return models[0] if models else Upload(folder)
