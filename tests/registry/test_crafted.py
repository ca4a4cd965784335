"""No file runs code, even outside the runner's confinement."""

import io
import json
import os
import pickle

import joblib
import numpy as np
import onnx
import pytest
import skops.io
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from models_registry.loading import load_target
from models_registry.target import Loading
from seepage.errors import InputError
from seepage.schemas.models import ModelSpec
from tests.support.folders import mlflow_folder, text_classifier
from tests.support.samples import Marker, mlp, rezip, write_zip

pytestmark = pytest.mark.filterwarnings("ignore")


def crafted_files(folder, marker):
    """For each format, a file that would write the marker if its library's usual loader were trusted."""
    bomb, script = pickle.dumps(Marker(marker)), f"open({str(marker)!r}, 'w')"

    def written(name, write):
        write(folder / name)
        return folder / name

    def hugging_face(name, change):
        text_classifier(folder / name)
        change(folder / name)
        return folder / name

    def as_backbone(change):
        def both(path):
            (path / "config.json").write_text(
                (path / "config.json").read_text().replace("SequenceClassification", "MaskedLM")
            )
            change(path)

        return both

    def remote_code(path):
        (path / "evil.py").write_text(script)
        config = json.loads((path / "config.json").read_text()) | {"auto_map": {"AutoConfig": "evil.Config"}}
        (path / "config.json").write_text(json.dumps(config))

    def pickled_weights(path):
        (path / "model.safetensors").unlink()
        torch.save(Marker(marker), path / "pytorch_model.bin")

    def onnx_model(path, domain, location):
        weight = onnx.numpy_helper.from_array(np.ones((2, 2), np.float32), "w")
        if location:
            onnx.external_data_helper.set_external_data(weight, location)
            weight.ClearField("raw_data")
        x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, 2]) for name in "xy")
        node = onnx.helper.make_node(
            "PyOp" if domain else "MatMul", ["x", "w"], ["y"], domain=domain, doc_string=script
        )
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "g", [x], [y], [weight]))
        write_zip(path, {"m.onnx": model.SerializeToString()})

    def calling(function):
        return make_pipeline(FunctionTransformer(function), LogisticRegression().fit([[0], [1]], [0, 1]))

    def pickled_array(files):
        np.save(file := io.BytesIO(), np.array([Marker(marker)]))
        files.update({name: file.getvalue() for name in files if name.endswith(".npy")})

    return {
        "pickle": lambda: (written("a", lambda path: path.write_bytes(bomb)), "skops.io.dump"),
        "joblib": lambda: (written("a", lambda path: joblib.dump(Marker(marker), path, compress=3)), "skops.io.dump"),
        "torch.save": lambda: (written("a", lambda path: torch.save(Marker(marker), path)), "torch.export.export"),
        "torchscript": lambda: (written("a", torch.jit.script(mlp()).save), "TorchScript"),
        "skops function": lambda: (written("a", lambda path: skops.io.dump(calling(os.mkdir), path)), "could run code"),
        "skops array": lambda: (
            rezip(written("a", lambda path: skops.io.dump(calling(None), path)), folder / "b", pickled_array),
            "cannot be read",
        ),
        "onnx operator": lambda: (
            written("a", lambda path: onnx_model(path, "ai.onnx.contrib", None)),
            "custom operators",
        ),
        "onnx external data": lambda: (
            written("a", lambda path: onnx_model(path, "", f"../../{marker.name}")),
            "not in the upload",
        ),
        "xgboost": lambda: (written("a", lambda path: path.write_bytes(b'{"learner": ' + bomb)), "cannot be read"),
        "lightgbm": lambda: (
            written(
                "a", lambda path: path.write_text(f"tree\nversion=v4\nobjective=binary\npandas_categorical:{script}\n")
            ),
            "cannot be read",
        ),
        "safetensors": lambda: (
            written("a", lambda path: path.write_bytes(b"\2" + bytes(7) + b"{}" + bomb)),
            "architecture",
        ),
        "predictions": lambda: (
            written("a", lambda path: path.write_text(f'id,logit\n1,"{script}"\n')),
            "not a number",
        ),
        "snapshot": lambda: (
            written("a.npz", lambda path: np.savez(path, fingerprints=[Marker(marker)], answers=[1])),
            "cannot be read",
        ),
        "hugging face code": lambda: (hugging_face("a", remote_code), "would load code"),
        "hugging face pickle": lambda: (hugging_face("a", pickled_weights), "save_pretrained"),
        "backbone code": lambda: (hugging_face("a", as_backbone(remote_code)), "would load code"),
        "backbone pickle": lambda: (hugging_face("a", as_backbone(pickled_weights)), "Save it again with"),
        "mlflow pickle": lambda: (
            mlflow_folder(folder / "a", {"sklearn": {"pickled_model": "m.pkl"}}, {"m.pkl": bomb}),
            "skops.io.dump",
        ),
        "mlflow code": lambda: (mlflow_folder(folder / "a", {}, {"code/evil.py": script}), "without running its code"),
        "mlflow path": lambda: (mlflow_folder(folder / "a", {"onnx": {"data": "../.."}}, {}), "not in the folder"),
        "mlflow yaml": lambda: (
            write_zip(folder / "a", {"MLmodel": f"!!python/object/apply:os.mkdir [{marker}]"}),
            "cannot be read",
        ),
    }


@pytest.mark.parametrize("name", crafted_files(None, "unused"))
def test_a_crafted_file_is_refused_and_writes_no_marker_even_unconfined(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    path, words = crafted_files(tmp_path, tmp_path / "marker")[name]()
    with pytest.raises(InputError, match=words):
        load_target(path, Loading(ModelSpec(), "cpu"))
    assert not (tmp_path / "marker").exists()
