"""Zip and gzip files, refused at once if they escape their folder or inflate too far."""

import gzip
import shutil
import stat
import tempfile
import zipfile
from itertools import takewhile
from pathlib import Path, PurePosixPath

from seepage.errors import InputError, explaining, listing

GIB = 2**30
MOST_ENTRIES = 2_000_000
MOST_BYTES = 200 * GIB
MOST_RATIO = 200
# Arrays that are mostly zeros compress far past the ratio, so it applies only above this size.
ALWAYS_ALLOWED = 2 * GIB
CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def head(path: Path, size: int = 512) -> bytes:
    """The first bytes of a file, or none of a folder."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def is_zip(path: Path) -> bool:
    return head(path, 4) in (b"PK\x03\x04", b"PK\x05\x06")


def inflation_limit(path: Path) -> int:
    return min(MOST_BYTES, max(ALWAYS_ALLOWED, MOST_RATIO * path.stat().st_size))


def refuse_inflation(size: int, path: Path) -> None:
    if size > inflation_limit(path):
        raise InputError(
            f"The file inflates past {inflation_limit(path) // GIB} GiB. The limit is {MOST_RATIO} times its own "
            f"size, and {MOST_BYTES // GIB} GiB in all. Upload it uncompressed, or a random sample of it."
        )


def open_zip(path: Path) -> zipfile.ZipFile:
    with explaining("The zip archive is damaged or cut short", "Save it again and upload the whole file."):
        archive = zipfile.ZipFile(path)
    entries = archive.infolist()
    if len(entries) > MOST_ENTRIES:
        raise InputError(f"The archive holds more than {MOST_ENTRIES:,} files. Upload a random sample.")
    # zipfile never reads past a declared size, so the declared sizes can be trusted.
    refuse_inflation(sum(entry.file_size for entry in entries), path)
    if escaping := [entry.filename for entry in entries if _escapes(entry)]:
        raise InputError(
            f"The archive holds links, or paths that lead out of its folder: {listing(escaping, 3)}. "
            "Zip the files themselves, under relative paths."
        )
    if len({entry.filename for entry in entries}) < len(entries):
        raise InputError("The archive holds two files of the same name. Zip the folder afresh.")
    return archive


def _escapes(entry: zipfile.ZipInfo) -> bool:
    path = PurePosixPath(entry.filename.replace("\\", "/"))
    drive = entry.filename[1:2] == ":"
    return path.is_absolute() or drive or ".." in path.parts or stat.S_ISLNK(entry.external_attr >> 16)


def contents(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The files by name in sorted order, without clutter or the folders that wrap all of them."""
    paths = {
        PurePosixPath(entry.filename.replace("\\", "/")).parts: entry
        for entry in archive.infolist()
        if not entry.filename.endswith(("/", "\\"))
    }
    paths = {
        parts: entry
        for parts, entry in paths.items()
        if not any(part.startswith(".") or part in CLUTTER for part in parts)
    }
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    wrapping = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return {"/".join(parts[wrapping:]): paths[parts] for parts in sorted(paths)}


def extract(path: Path) -> Path:
    """Unpack into a new temporary folder, which goes with the runner's own."""
    folder = Path(tempfile.mkdtemp())
    with open_zip(path) as archive, explaining("The zip archive is damaged", "Zip the folder again."):
        for name, entry in contents(archive).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as source, (folder / name).open("wb") as copy:
                shutil.copyfileobj(source, copy)
    return folder


def gunzipped(path: Path) -> Path:
    """The file itself, or a temporary file of its contents if it is gzipped."""
    if head(path, 2) != b"\x1f\x8b":
        return path
    with (
        explaining("The gzip file is damaged or cut short", "Compress it again."),
        gzip.open(path) as source,
        tempfile.NamedTemporaryFile(delete=False) as copy,
    ):
        while chunk := source.read(2**24):
            copy.write(chunk)
            refuse_inflation(copy.tell(), path)
    return Path(copy.name)
