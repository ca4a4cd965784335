"""Each format, through the confined runner, against its own library's predictions."""

import sys

import joblib
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
import torch
import transformers
import xgboost
from PIL import Image
from safetensors.torch import save_file
from scipy.special import softmax
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from models_registry.extras import require
from models_registry.formats import refused
from seepage import export_model
from seepage.connection import ServiceError
from seepage.errors import InputError
from tests.support.auditing import audit
from tests.support.deployments import serving
from tests.support.endpoint import Handler, endpoint
from tests.support.folders import mlflow_folder, reviews, text_classifier
from tests.support.samples import encoded, mlp, people, write_zip

pytestmark = pytest.mark.filterwarnings("ignore")
PEOPLE = people()
FEATURES, LABELS = PEOPLE.drop(columns="label"), PEOPLE["label"]
NUMBERS = ["age", "hours per week", "income"]


def register_halves(client, frame, folder):
    for name, half in (("a", frame[: len(frame) // 2]), ("b", frame[len(frame) // 2 :])):
        half.to_csv(folder / f"{name}.csv", index=False)
        client.register_dataset(folder / f"{name}.csv", name)


def own_class_probability(client, path, **spec):
    return np.exp(audit(client, client.register_model(path, **spec), "a", "b")[1]["loss"].to_numpy())


def of_own_class(probabilities, labels=LABELS == "yes"):
    return pytest.approx(probabilities[np.arange(len(labels)), np.asarray(labels, dtype=int)], abs=1e-4)


@pytest.fixture
def table(client, tmp_path):
    """The columns are in another order and letter case than in training, beside one that the model never saw."""
    register_halves(
        client, PEOPLE.assign(customer=range(len(PEOPLE))).iloc[:, ::-1].rename(columns=str.title), tmp_path
    )


def pipeline(classifier):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (OneHotEncoder(), ["job"])), classifier)


@pytest.mark.parametrize("external", [False, True])
def test_onnx_equals_pt2(client, files, tmp_path, external):
    files.register(client)
    shapes = None if external else ({0: torch.export.Dim.AUTO},)
    torch.onnx.export(
        files.model,
        (torch.rand(3, 1, 8, 8),),
        tmp_path / "m.onnx",
        dynamic_shapes=shapes,
        external_data=external,
        verbose=False,
    )
    _, records = audit(client, client.register_model(tmp_path / "m.onnx"), "train", "holdout")
    assert records["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)
    if external:
        assert (
            "not in the upload"
            in client.http.post("/models/m/versions", files={"file": (tmp_path / "m.onnx").read_bytes()}).text
        )


@pytest.mark.parametrize("prefix", ["logit", "prob"])
def test_saved_predictions_equal_pt2_and_need_no_features(client, files, tmp_path, prefix):
    files.register(client)
    logits = files.logits(files.x).astype(float)
    outputs = pd.DataFrame(logits if prefix == "logit" else softmax(logits, axis=1)).add_prefix(f"{prefix}_")
    outputs.assign(id=range(1600)).sample(frac=1, random_state=0).to_csv(tmp_path / "p.csv", index=False)
    model = client.register_model(tmp_path / "p.csv")
    assert audit(client, model, "train", "holdout")[1]["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)

    register_halves(client, pd.DataFrame({"id": range(1600), "label": files.y}), tmp_path)
    report, records = audit(client, model, "a", "b", attacks=())
    assert records["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)
    assert not report.plan.pass_reachable


def test_one_saved_probability_of_a_named_class_is_not_taken_for_the_second(client, tmp_path):
    (tmp_path / "p.csv").write_text("id,prob_0\n1,0.9\n")
    with pytest.raises(ServiceError, match="a column for each class"):
        client.register_model(tmp_path / "p.csv")


def test_safetensors_over_a_registered_architecture(client, files, tmp_path):
    files.register(client)
    save_file(files.model.state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(ServiceError, match="architecture"):
        client.register_model(tmp_path / "w.safetensors")
    client.register_model(export_model(mlp(seed=5), tmp_path / "blank.pt2", files.x), "blank")
    model = client.register_model(tmp_path / "w.safetensors", architecture="blank")
    assert audit(client, model, "train", "holdout")[1]["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)
    assert client.http.delete("/models/blank").status_code == 409
    save_file({"1.weight": torch.zeros(2, 2)}, tmp_path / "w.safetensors")
    with pytest.raises(ServiceError, match=r"are missing.*another shape"):
        client.register_model(tmp_path / "w.safetensors", architecture="blank")


@pytest.mark.parametrize(
    "model",
    [
        pipeline(ensemble.RandomForestClassifier(20, n_jobs=-1)),
        pipeline(ensemble.GradientBoostingClassifier(n_estimators=10)),
        pipeline(ensemble.HistGradientBoostingClassifier(max_iter=10)),
        pipeline(KNeighborsClassifier()),
        pipeline(MLPClassifier(8, max_iter=20)),
        pipeline(CalibratedClassifierCV(LinearSVC())),
        GridSearchCV(pipeline(LogisticRegression()), {"logisticregression__C": [1, 2]}),
        pipeline(lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)),
    ],
    ids=["forest", "boosting", "histogram", "neighbours", "mlp", "calibrated", "search", "lightgbm"],
)
def test_scikit_learn_pipelines(client, table, tmp_path, model):
    model.fit(FEATURES[:600], LABELS[:600])
    assert own_class_probability(client, export_model(model, tmp_path / "m.skops")) == of_own_class(
        model.predict_proba(FEATURES)
    )


def test_categories_are_spelt_as_the_model_knows_them(client, table, tmp_path):
    spaced = FEATURES.assign(job=" " + FEATURES["job"])
    model = pipeline(LogisticRegression()).fit(spaced, LABELS)
    assert own_class_probability(client, export_model(model, tmp_path / "m.skops")) == of_own_class(
        model.predict_proba(spaced)
    )


def test_a_scikit_learn_text_pipeline(client, tmp_path):
    frame = reviews()
    register_halves(client, frame, tmp_path)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(frame["text"], frame["label"])
    assert own_class_probability(client, export_model(model, tmp_path / "m")) == of_own_class(
        model.predict_proba(frame["text"]), frame["label"]
    )


def test_a_pipeline_converted_to_onnx(client, table, tmp_path):
    model = pipeline(LogisticRegression()).fit(FEATURES, LABELS)
    types = [*((name, FloatTensorType([None, 1])) for name in NUMBERS), ("job", StringTensorType([None, 1]))]
    onnx.save(skl2onnx.convert_sklearn(model, initial_types=types), tmp_path / "m.onnx")
    assert own_class_probability(client, tmp_path / "m.onnx") == of_own_class(model.predict_proba(FEATURES))


@pytest.mark.parametrize("name", ["m.json", "m.ubj", "m.txt"])
def test_boosters_with_categories_and_missing_values(client, table, tmp_path, name):
    x, y = FEATURES.astype({"job": "category"}), LABELS == "yes"
    if name == "m.txt":
        model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(x[:600], y[:600])
        export_model(model.booster_, tmp_path / name)
    else:
        model = xgboost.XGBClassifier(enable_categorical=True, early_stopping_rounds=5)
        model.fit(x[:600], y[:600], eval_set=[(x[600:], y[600:])], verbose=False).save_model(tmp_path / name)
    assert own_class_probability(client, tmp_path / name) == of_own_class(model.predict_proba(x))


def test_regression_models_are_refused_by_name(client, tmp_path):
    x, y = FEATURES[["age"]], FEATURES["hours per week"]
    models = [
        LinearRegression().fit(x, y),
        xgboost.train({}, xgboost.DMatrix(x, y), 1),
        lightgbm.train({"verbose": -1}, lightgbm.Dataset(x, y), 1),
    ]
    for model in models:
        with pytest.raises(ServiceError, match=r"(?i)regression"):
            client.register_model(export_model(model, tmp_path / "m"))


def test_a_hugging_face_text_classifier_cuts_texts_as_training_did(client, tmp_path):
    register_halves(client, reviews(), tmp_path)
    expected = text_classifier(tmp_path / "hf")
    assert own_class_probability(client, tmp_path / "hf") == of_own_class(expected, reviews()["label"])


def test_a_published_backbone_can_be_a_base_but_is_not_audited(client, tmp_path):
    register_halves(client, reviews(), tmp_path)
    text_classifier(tmp_path / "hf")
    tuned = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "hf")
    published = transformers.DistilBertForMaskedLM(tuned.config)
    published.save_pretrained(tmp_path / "base")
    model, base = (client.register_model(tmp_path / name).ref for name in ("hf", "base"))
    alone, _ = audit(client, model, "a", "b", ["loss"])
    assert "change from a base model" in [omission.name for omission in alone.not_tested]
    report, _ = audit(client, model, "a", "b", ["gradient-attribution"], base=base)
    assert report.results["gradient-attribution"].details["from_base"]
    with pytest.raises(ServiceError, match="cannot be audited as a classifier"):
        audit(client, base, "a", "b")


def test_a_pinned_hub_model_is_fetched_only_where_allowed_and_without_its_code(client, tmp_path):
    expected, commit, asked = text_classifier(tmp_path / "hf"), "c0" * 20, []
    (tmp_path / "hf/evil.py").write_text("raise SystemExit")
    hub = {file.name: file.read_bytes() for file in (tmp_path / "hf").iterdir()}

    class Hub(Handler):
        def do_GET(self):
            asked.append(self.path)
            if (content := hub.get(name := self.path.rpartition("/")[2])) is None:
                return self.reply(200, {"id": "a/b", "sha": commit, "siblings": [{"rfilename": name} for name in hub]})
            return self.reply(200, content, {"ETag": f'"{len(name)}-{len(content)}"', "X-Repo-Commit": commit})

        do_HEAD = do_GET

    with pytest.raises(ServiceError, match="SEEPAGE_ALLOWED_HOSTS"):
        client.register_model(hub=f"a/b@{commit}")
    with endpoint(None) as server, serving(tmp_path, HF_ENDPOINT=server.url, HF_HOME=str(tmp_path / "home")) as service:
        server.RequestHandlerClass = Hub
        register_halves(service.client(), reviews(), tmp_path)
        assert own_class_probability(service.client(), None, hub=f"a/b@{commit}") == of_own_class(
            expected, reviews()["label"]
        )
    assert not [path for path in asked if path.endswith(".py")]


@pytest.fixture
def pictures(client, files, tmp_path):
    """Image folders, and their images and labels in the order that the service reads them."""
    ordered = []
    for name, rows in (("a", range(700)), ("b", range(700, 1600))):
        images = {
            f"{files.y[row]}/{row:04}.png": Image.fromarray((files.x[row, 0] * 240).astype(np.uint8)) for row in rows
        }
        client.register_dataset(
            write_zip(tmp_path / "d.zip", {path: encoded(image) for path, image in images.items()}), name
        )
        ordered += [(images[path], int(path[0])) for path in sorted(images)]
    return list(zip(*ordered, strict=True))


def test_a_hugging_face_image_classifier_uses_its_own_processor(client, pictures, tmp_path):
    config = transformers.ViTConfig(
        image_size=16,
        patch_size=8,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        num_labels=10,
        initializer_range=0.5,
    )
    model, processor = transformers.ViTForImageClassification(config).eval(), transformers.ViTImageProcessorPil(size=16)
    model.save_pretrained(tmp_path / "hf")
    processor.save_pretrained(tmp_path / "hf")
    inputs = processor([image.convert("RGB") for image in pictures[0]], return_tensors="pt")
    assert own_class_probability(client, tmp_path / "hf") == of_own_class(
        model(**inputs).logits.softmax(1).detach().numpy(), pictures[1]
    )


def test_the_owners_predictions_prove_the_preprocessing(client, files, pictures):
    x = np.stack(pictures[0])[:, None].astype(np.float32) / 240
    proof = {"sample": "b", "predictions": softmax(files.logits(x[700:720]), axis=1).round(4).tolist()}
    with pytest.raises(ServiceError, match="not feeding the model as you do"):
        client.register_model(files.pt2, **proof)
    model = client.register_model(files.pt2, preprocessing={"scale": 1 / 240}, **proof)
    assert model.info.verified
    assert own_class_probability(client, files.pt2, preprocessing={"scale": 1 / 240}) == of_own_class(
        softmax(files.logits(x), axis=1), pictures[1]
    )


def test_guessed_preprocessing_can_fail_a_model_but_never_pass_one(client, files, pictures):
    report, _ = audit(client, client.register_model(files.pt2), "a", "b", attacks=())
    assert report.verdict == "fail"
    assert "declares no preprocessing" in report.plan.obstacles[0]


def test_an_mlflow_folder_of_a_pt2(client, files, tmp_path):
    files.register(client)
    folder = mlflow_folder(
        tmp_path / "m.zip", {"pytorch": {"model_data": "data"}}, {"data/model.pt2": files.pt2.read_bytes()}
    )
    assert audit(client, client.register_model(folder), "train", "holdout")[1]["loss"].to_numpy() == pytest.approx(
        files.loss, abs=1e-4
    )


@pytest.mark.parametrize("lines", ["CONVERT_PICKLE", "CONVERT_TORCH", "CONVERT_TORCHSCRIPT"])
def test_the_lines_that_a_refusal_gives_convert_the_model(lines, client, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joblib.dump(LogisticRegression().fit(files.x.reshape(1600, -1), files.y), "model.pkl")
    torch.jit.script(files.model).save("model.pt") if "SCRIPT" in lines else torch.save(
        files.model.state_dict(), "model.pt"
    )
    exec("if True:\n" + getattr(refused, lines), {"MyModel": mlp, "example": torch.tensor(files.x)})
    assert client.register_model("model.skops" if "PICKLE" in lines else "model.pt2").info.class_count == 10


def test_a_missing_runtime_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="pip install onnx onnxruntime"):
        require("onnxruntime", "onnx onnxruntime", "onnx")
