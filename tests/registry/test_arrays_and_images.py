import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from models_registry import archives
from models_registry.data.opening import open_records
from models_registry.feed import plan_feed
from models_registry.preparing import image_array
from seepage.errors import InputError
from seepage.schemas.datasets import DatasetInfo, DatasetSpec
from seepage.schemas.models import Inputs, Preprocessing
from tests.support.samples import Marker, encoded, write_zip

X = np.random.default_rng(0).random((50, 3, 4), dtype=np.float32)
Y = np.arange(50) % 3
RED = Image.new("RGB", (4, 4), "red")


def opened(path, **spec):
    return open_records(path, DatasetSpec(**spec))


@given(
    st.sets(st.integers(0, 49), min_size=1),
    st.integers(1, 60),
    st.sampled_from([np.savez, np.savez_compressed]),
    st.sampled_from(["C", "F"]),
)
def test_streamed_batches_equal_indexing(tmp_path_factory, rows, size, save, order):
    path, rows = tmp_path_factory.getbasetemp() / "streamed.npz", np.array(sorted(rows))
    save(path, x=np.asarray(X, dtype=">f4", order=order))
    batches = list(opened(path).batches(rows, size))
    assert (np.concatenate(batches) == X[rows]).all()
    assert all(len(batch) == size for batch in batches[:-1])


@pytest.mark.parametrize("y", [Y, Y.astype(float), Y[:, None], np.eye(3)[Y], Y.astype(str), Y.astype("S1")])
def test_labels_in_any_usual_form(y, tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=y, group=Y, subject=np.arange(50) // 5)
    info = opened(tmp_path / "d.npz").describe()
    assert (info.labels, info.groups, info.subjects) == ({"0": 17, "1": 17, "2": 16}, 3, 10)


def test_a_record_saved_at_another_precision_has_the_same_fingerprint(tmp_path):
    np.savez(tmp_path / "a.npz", x=X)
    np.savez(tmp_path / "b.npz", x=X[::-1].astype(float))
    assert (opened(tmp_path / "a.npz").fingerprints([]) == opened(tmp_path / "b.npz").fingerprints([])[::-1]).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"data": X}, "no `x`"),
        ({"x": X[:0], "y": Y[:0]}, "0 records"),
        ({"x": X, "y": Y[:9]}, "50 rows"),
        ({"x": Y}, "a row for each"),
        ({"x": X * np.inf}, "infinity"),
        ({"x": X, "y": X[:, 0, 0]}, "regression"),
        ({"x": X, "y": X[:, 0] > 0.5}, "Multi-label"),
        ({"x": X, "y": np.where(Y, Y, np.nan)}, "no label"),
    ],
)
def test_a_bad_npz_names_the_cause(content, cause, tmp_path):
    np.savez(tmp_path / "d.npz", **content)
    with pytest.raises(InputError, match=cause):
        opened(tmp_path / "d.npz").describe()


def test_pickled_data_is_never_loaded(tmp_path):
    marker = Marker(tmp_path / "marker")
    np.savez(tmp_path / "d.npz", x=X[:1], y=np.array([marker]))
    (tmp_path / "d.pkl").write_bytes(pickle.dumps(marker))
    for name in ("d.npz", "d.pkl"):
        with pytest.raises(InputError, match="could run code"):
            opened(tmp_path / name)
    assert not (tmp_path / "marker").exists()


def test_images_are_read_as_a_viewer_shows_them_and_clutter_is_ignored(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "set/cat/grey.png": encoded(Image.new("L", (6, 6), 77)),
        "set/cat/clear.PNG": encoded(Image.new("RGBA", (9, 5), (0, 0, 0, 0))),
        "set/dog/turned.jpg": encoded(Image.new("RGB", (8, 4)), "JPEG", exif=exif),
        "set/dog/notes.txt": "text",
        "set/.DS_Store": "clutter",
        "__MACOSX/set/dog/._turned.jpg": "clutter",
    }
    records = opened(write_zip(tmp_path / "d.zip", files))
    assert records.describe().labels == {"cat": 2, "dog": 1}
    clear, grey, turned = next(records.batches(np.arange(3), 3))
    assert (clear.getpixel((0, 0)), grey.getpixel((0, 0)), turned.size) == ((255, 255, 255), (77, 77, 77), (4, 8))


def test_a_manifest_gives_labels_subjects_and_groups(tmp_path):
    manifest = "File_Name;Label;patient;group\nimg\\b.png;sick;p1;north\n./img/a.png;well;p1;south\n"
    files = {"manifest.csv": manifest, "img/a.png": encoded(RED), "img/b.png": encoded(RED)}
    records = opened(write_zip(tmp_path / "d.zip", files), subject="patient")
    info = records.describe()
    assert (info.subjects, info.groups) == (1, 2)
    assert records.annotations.read("label").texts().tolist() == ["sick", "well"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a/1.png": encoded(Image.new("I;16", (4, 4))), "b/2.png": encoded(RED)}, "16-bit"),
        ({"a/1.dcm": "x"}, "DICOM"),
        ({"a/1.png": encoded(RED)[:40], "b/2.png": encoded(RED)}, "'a/1.png' cannot be read"),
        ({"a/1.png": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n"}, "cannot be read"),
        ({"a/1.png": encoded(RED), "2.png": encoded(RED)}, "outside every class folder"),
        ({"manifest.csv": "path,label\nlost.png,a\n", "1.png": encoded(RED)}, "lost.png"),
        ({"../1.png": encoded(RED)}, "lead out"),
        ({"/tmp/1.png": encoded(RED)}, "lead out"),
        ({"readme.txt": "x"}, "no records"),
        ({}, "no records"),
    ],
)
def test_a_bad_archive_names_the_cause(files, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        opened(write_zip(tmp_path / "d.zip", files)).describe()


def test_a_link_in_an_archive_is_refused(tmp_path):
    link = zipfile.ZipInfo("a/1.png")
    link.external_attr = 0o120777 << 16
    with pytest.raises(InputError, match="links"):
        opened(write_zip(tmp_path / "d.zip", {link: "elsewhere"}))


def test_archives_that_inflate_too_far_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 2**20)
    (tmp_path / "d.gz").write_bytes(gzip.compress(bytes(2**25)))
    for path in (write_zip(tmp_path / "d.zip", {"a/1.png": bytes(2**25)}), tmp_path / "d.gz"):
        with pytest.raises(InputError, match="inflates past"):
            opened(path)


def test_preprocessing_resizes_crops_and_normalises():
    image = Image.open(
        io.BytesIO(encoded(Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8))))
    )
    declared = Preprocessing(resize=10, crop=8, mean=[0.1, 0.2, 0.3], std=[0.5])
    data = DatasetInfo(kind="images", records=1)
    feed = plan_feed(Inputs(kind="array", shape=[3, 8, 8]), declared, data, data)
    expected = np.asarray(image.resize((15, 10), Image.Resampling.BILINEAR))[1:9, 4:12] / 255
    found = image_array([image], feed.preprocessing, feed.picture)[0].transpose(1, 2, 0)
    assert found == pytest.approx((expected - [0.1, 0.2, 0.3]) / 0.5, abs=1e-5)


@pytest.mark.parametrize(
    ("shape", "colour"), [([1, 8, 8], "grey"), ([8, 8], "grey"), ([8, 8, 3], "rgb"), ([64], "grey"), ([192], "rgb")]
)
def test_images_take_the_models_own_layout(shape, colour):
    data = DatasetInfo(kind="images", records=1)
    feed = plan_feed(Inputs(kind="array", shape=shape), Preprocessing(resize=(8, 8)), data, data)
    assert (list(feed.shape), feed.preprocessing.colour) == (shape, colour)
