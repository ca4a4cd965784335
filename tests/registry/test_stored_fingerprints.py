import numpy as np
from PIL import Image

from models_registry.data.opening import open_records
from seepage.schemas.datasets import DatasetSpec
from tests.support.samples import encoded, write_zip


def test_fingerprints_never_change_since_stored_snapshots_are_keyed_by_them(tmp_path):
    np.savez(tmp_path / "array.npz", x=[[1.5, -2]])
    write_zip(tmp_path / "images.zip", {"1.png": encoded(Image.new("RGB", (2, 2), "red"))})
    (tmp_path / "table.csv").write_text("age,job\n41,Cook\n")
    found = [open_records(path, DatasetSpec()).fingerprints(["age", "job"])[0] for path in sorted(tmp_path.iterdir())]
    assert found == [5314982133254794021, 3149207129507229948, 12398273706909019427]
