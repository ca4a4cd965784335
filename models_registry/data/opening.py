"""Recognise a data file from its contents, and open it."""

from pathlib import Path

from models_registry import archives
from models_registry.data import images
from models_registry.data.arrays import ArrayRecords
from models_registry.data.records import Records
from models_registry.data.tables import TableRecords
from seepage.errors import InputError, listing
from seepage.schemas.datasets import DatasetSpec

TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".jsonl", ".gz"}
# The offset and signature of files that are refused by name.
REFUSED = {
    (0, b"\x93NUMPY"): "a bare .npy array. Save it with `np.savez(path, x=inputs, y=labels)`.",
    (0, b"\x80"): "a pickle, which could run code. Save it with `np.savez` or `DataFrame.to_parquet`.",
    (0, b"\xd0\xcf\x11\xe0"): "an Excel workbook. Save the sheet as 'CSV UTF-8'.",
    (0, b"\x89HDF"): "HDF5. Save it with `np.savez(path, x=inputs, y=labels)`.",
    (128, b"DICM"): "DICOM. Convert the images as they were for training, and save them as `x` in an .npz.",
    (257, b"ustar"): "a tar archive. Upload a zip of the folder.",
}


def open_records(path: Path, spec: DatasetSpec) -> Records:
    path = archives.gunzipped(path)
    if not archives.is_zip(path):
        start = archives.head(path)
        for (offset, signature), what in REFUSED.items():
            if start.startswith(signature, offset):
                raise InputError(f"The file is {what}")
        return TableRecords(path, spec)

    with archives.open_zip(path) as archive:
        names = list(archives.contents(archive))
    suffixes = {images.suffix(name) for name in names if not name.startswith("_")}
    if suffixes == {".npy"}:
        return ArrayRecords(path, spec)
    if "xl/workbook.xml" in names:
        raise InputError("The file is an Excel workbook. Save the sheet as 'CSV UTF-8'.")
    if suffixes & (images.SUFFIXES | images.UNREAD.keys()):
        return images.ImageRecords(path, spec)
    if suffixes and suffixes <= TABLE_SUFFIXES:
        return TableRecords(path, spec)
    raise InputError(
        f"The archive holds no records (its files: {listing(names, 5)}). Upload an .npz with `x` and `y`, "
        "images in a folder for each class, or a table."
    )
