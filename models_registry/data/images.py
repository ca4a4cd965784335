"""Zipped images, labelled by their class folder or by a manifest, and decoded one batch at a time."""

import io
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps

from attacks.arrays import Hashes, Ints
from models_registry.archives import contents, open_zip
from models_registry.data.records import Annotations, Records, find_roles, hash_each
from models_registry.data.table_files import read_table
from models_registry.names import column_key
from seepage.errors import Fault, InputError, explaining, listing
from seepage.schemas.datasets import DatasetInfo, DatasetSpec

# Pillow's other decoders include one that runs Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "TIFF", "PPM")
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
UNREAD = {
    ".dcm": "DICOM",
    ".dicom": "DICOM",
    ".nii": "NIfTI",
    ".heic": "HEIC",
    ".avif": "AVIF",
    ".jp2": "JPEG 2000",
}
MANIFESTS = ("manifest", "metadata", "labels")
PATH_COLUMNS = ("path", "file", "file_name", "filename", "image")
CAPTION_COLUMNS = ("text", "caption", "prompt")
MOST_CAPTION_BYTES = 10_000
MOST_PIXELS = 64_000_000
# A decoded photograph takes tens of megabytes, so a batch ends early at this many pixels.
BATCH_PIXELS = 32_000_000
# Below this file size, handing the work to a thread costs more than the decoding.
THREADED_BYTES = 16_000


def suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


class ImageRecords(Records):
    def __init__(self, path: Path, spec: DatasetSpec) -> None:
        self._archive = open_zip(path)
        self._entries = contents(self._archive)
        if unread := sorted({UNREAD[suffix(name)] for name in self._entries if suffix(name) in UNREAD}):
            raise InputError(
                f"The archive holds {' and '.join(unread)} images, which Seepage does not read. "
                "Convert them as they were for training, and save them as `x` in an .npz."
            )
        self._names = [name for name in self._entries if suffix(name) in SUFFIXES]
        manifest = next(
            (
                name
                for name in self._entries
                if name.lower().partition(".")[0] in MANIFESTS
                and suffix(name) in (".csv", ".tsv", ".jsonl", ".parquet")
            ),
            None,
        )
        self.annotations = self._from_manifest(manifest, spec) if manifest else self._from_folders(spec)
        self._threaded = path.stat().st_size > THREADED_BYTES * len(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def batches(self, rows: Ints, size: int) -> Iterator[list[Image.Image]]:
        batch: list[Image.Image] = []
        pixels = 0
        for image in self._images(rows):
            batch.append(image)
            pixels += image.width * image.height
            if len(batch) == size or pixels >= BATCH_PIXELS:
                yield batch
                batch, pixels = [], 0
        if batch:
            yield batch

    def fingerprints(self, columns: Sequence[str]) -> Hashes:
        return hash_each(image.tobytes() for image in self._images(np.arange(len(self))))

    def _inspect(self) -> DatasetInfo:
        sizes = [(image.height, image.width) for image in self._images(np.arange(len(self)))]
        height, width = np.median(sizes, axis=0).astype(int).tolist()
        return DatasetInfo(kind="images", records=len(self), shape=[3, height, width])

    def _images(self, rows: Ints) -> Iterator[Image.Image]:
        names = [self._names[row] for row in rows]
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        if not self._threaded:
            yield from map(self._decode, names)
            return
        threads = min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(names), 4 * threads):
                yield from pool.map(self._decode, names[start : start + 4 * threads])

    def _decode(self, name: str) -> Image.Image:
        """In RGB, as a viewer shows it: upright, and on white where it is transparent."""
        with explaining(f"The image '{name}' cannot be read", "Replace or remove it."):
            image: Image.Image = Image.open(io.BytesIO(self._archive.read(self._entries[name])), formats=FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise InputError(f"The image '{name}' has over {MOST_PIXELS:,} pixels. Scale it down.")
            if image.mode.startswith(("I", "F")) or (image.format == "TIFF" and getattr(image, "n_frames", 1) > 1):
                raise InputError(
                    f"The image '{name}' is 16-bit, floating-point or a stack, and would lose detail here. "
                    "Scale such images as they were for training, and save them as `x` in an .npz."
                )
            ImageOps.exif_transpose(image, in_place=True)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image.convert("RGB")

    def _from_folders(self, spec: DatasetSpec) -> Annotations:
        columns = {"id": self._names}
        outside = [name for name in self._names if "/" not in name]
        if not outside:
            columns["label"] = [name.partition("/")[0] for name in self._names]
        elif len(outside) < len(self._names):
            raise InputError(f"Some images are outside every class folder: {listing(outside, 3)}. Move or remove them.")
        roles, beside = find_roles(list(columns), spec), [f"{name.rpartition('.')[0]}.txt" for name in self._names]
        if any(name in self._entries for name in beside):
            columns["text"], roles["text"] = list(map(self._caption, beside)), "text"
        return Annotations.of(columns, roles)

    def _caption(self, name: str) -> str:
        if name not in self._entries:
            return ""
        with self._archive.open(self._entries[name]) as file:
            return file.read(MOST_CAPTION_BYTES).decode("utf-8-sig", "replace").strip()

    def _from_manifest(self, manifest: str, spec: DatasetSpec) -> Annotations:
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(self._archive.read(self._entries[manifest]))
            copy.flush()
            frame = read_table(Path(copy.name), spec).frame
        paths = next((name for name in frame.columns if column_key(name) in PATH_COLUMNS), None)
        if paths is None:
            raise InputError(
                f"'{manifest}' needs a column `path` that names each image. It has {listing(frame.columns)}."
            )
        self._names = [str(PurePosixPath(str(name).strip().replace("\\", "/"))) for name in frame[paths]]
        if absent := [name for name in self._names if name not in self._entries]:
            raise InputError(f"'{manifest}' names images that are not beside it: {listing(absent, 3)}. Add them.")
        wanted = CAPTION_COLUMNS if spec.text is None else (column_key(spec.text),)
        captions = [name for key in wanted for name in frame.columns if column_key(name) == key]
        if spec.text and not captions:
            raise InputError(Fault("text", f"There is no column '{spec.text}'. The file has {listing(frame.columns)}."))
        roles = {"id": paths} | ({"text": captions[0]} if captions else {})
        return Annotations.of(frame, roles | find_roles(list(frame.columns), spec))
