import io
import json
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from models_registry.formats.pt2.operators import ATEN, find_operator
from models_registry.loading import load_target
from models_registry.probe import probe
from models_registry.target import Loading
from seepage import export_model
from seepage.errors import InputError
from seepage.schemas.models import ModelSpec
from tests.support.samples import Marker, export, mlp, rezip


def load(path, **spec):
    return load_target(path, Loading(ModelSpec(**spec), "cpu"))


class Lambda(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run, self.parts = forward, nn.ModuleDict(parts)

    def forward(self, x):
        return self.run(self.parts, x)


def frozen_then_tied(parts, x):
    with torch.no_grad():
        hidden = parts.a(x).relu_()
    return {"features": hidden.unsqueeze(1), "logits": parts.b(parts.a(hidden)) * torch.tensor([1.0, 2, 3])}


def residual(parts, x):
    hidden = parts.stem(nn.functional.interpolate(x, scale_factor=2))
    return parts.head((hidden + parts.block(hidden)).mean((2, 3)).view(x.size(0), -1))


NETWORKS = {
    "resnet": lambda: (
        Lambda(
            residual,
            stem=nn.Sequential(nn.Conv2d(3, 8, 3, padding="same"), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)),
            block=nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.GroupNorm(2, 8), nn.SiLU(), nn.Dropout2d()),
            head=nn.Linear(8, 3),
        ),
        torch.randn(5, 3, 8, 8),
    ),
    "transformer": lambda: (
        Lambda(
            lambda parts, x: parts.head(parts.encoder(parts.embed(x), src_key_padding_mask=x == 0)[:, 0]),
            embed=nn.Embedding(20, 8),
            encoder=nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu"),
            head=nn.Linear(8, 3),
        ),
        torch.randint(1, 20, (5, 6)),
    ),
    "lstm": lambda: (
        Lambda(
            lambda parts, x: parts.head(parts.rnn(x)[0][:, -1]),
            rnn=nn.LSTM(4, 6, batch_first=True),
            head=nn.Linear(6, 3),
        ),
        torch.randn(5, 7, 4),
    ),
    "no_grad and a dictionary": lambda: (
        Lambda(frozen_then_tied, a=nn.Linear(4, 4), b=nn.Linear(4, 3)),
        torch.randn(5, 4),
    ),
    "bfloat16": lambda: (nn.Linear(4, 3).bfloat16(), torch.randn(5, 4).bfloat16()),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("decomposed", [False, True])
def test_the_interpreter_equals_eager_torch(name, decomposed, tmp_path):
    torch.manual_seed(0)
    model, x = NETWORKS[name]()
    program = torch.export.export(model.eval(), (x[:2],), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "m.pt2")
    expected = model(x)
    expected = (expected["logits"] if isinstance(expected, dict) else expected).detach().double().numpy()
    target, batch = load(tmp_path / "m.pt2"), (x.float() if x.is_floating_point() else x).numpy()
    assert target.predict(batch) == pytest.approx(expected, abs=2e-2 if name == "bfloat16" else 1e-5)
    assert target.predict(batch[:1]) == pytest.approx(expected[:1], abs=2e-2 if name == "bfloat16" else 1e-5)


def test_per_record_gradients_flow_through_the_graph_with_tied_weights(tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), torch.randn(3, 4)
    model[2].weight = model[0].weight
    program = load(export(model, x, tmp_path / "m.pt2")).program
    weights = {name: program.tensors[name] for name in program.parameters}
    gradient = torch.func.grad(lambda weights, row: program(row[None], weights).square().sum())
    found = torch.func.vmap(gradient, in_dims=(None, 0))(weights, x)
    model(x[1:2]).square().sum().backward()
    assert len(found) == 3
    assert found[program.aliases["2.weight"]][1] == pytest.approx(model[0].weight.grad, abs=1e-5)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_size_works(batch, tmp_path):
    model, x = mlp(), torch.rand(7, 1, 8, 8)
    target = load(export(model, x[:batch], tmp_path / "m.pt2", dynamic=False))
    assert target.predict(x.numpy()) == pytest.approx(model(x).detach().numpy(), abs=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dropout(),
        nn.BatchNorm1d(4),
        nn.BatchNorm1d(4, track_running_stats=False),
        Lambda(lambda _, x: x + torch.randn_like(x)),
    ],
)
def test_a_model_whose_outputs_vary_is_refused_with_the_fix(layer, tmp_path):
    path = export(nn.Sequential(layer, nn.Linear(4, 3)).train(), torch.rand(2, 4), tmp_path / "m.pt2")
    with pytest.raises(InputError, match=r"eval\(\)"):
        probe(load(path), ModelSpec())


@pytest.mark.parametrize(
    ("ending", "outputs", "kind"),
    [
        (nn.Identity(), 3, "logits"),
        (nn.LogSoftmax(1), 3, "logits"),
        (nn.Softmax(1), 3, "probabilities"),
        (nn.Sigmoid(), 1, "probabilities"),
        (nn.Flatten(0), 1, "logits"),
        (Lambda(lambda _, x: x.argmax(1)), 3, "labels"),
    ],
)
def test_the_probe_finds_the_kind_of_output(ending, outputs, kind, tmp_path):
    torch.manual_seed(0)
    info = probe(
        load(export(nn.Sequential(nn.Linear(4, outputs), ending), torch.rand(2, 4), tmp_path / "m.pt2")), ModelSpec()
    )
    assert (info.output, info.inputs.shape, info.noise) == (kind, [4], 0)
    assert info.class_count == (None if kind == "labels" else max(outputs, 2))


@pytest.mark.parametrize(
    ("ending", "cause"), [(nn.Sigmoid(), "Multi-label"), (nn.Unflatten(1, (2, 3)), "one score per class")]
)
def test_models_that_are_not_single_label_classifiers_are_refused(ending, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        probe(load(export(nn.Sequential(nn.Linear(4, 6), ending), torch.rand(2, 4), tmp_path / "m.pt2")), ModelSpec())


def test_export_model_saves_eval_mode_and_no_record_and_leaves_the_model_alone(tmp_path):
    model, x = nn.Sequential(nn.Dropout(), nn.Linear(4, 3)).train(), np.full((1, 4), 1234.5)
    path = export_model(model, tmp_path / "m.pt2", x)
    assert model.training
    assert np.float32(1234.5).tobytes() not in path.read_bytes()
    assert probe(load(path), ModelSpec()).noise == 0


def edit_json(files, ending, change):
    name = next(name for name in files if name.endswith(ending))
    content = json.loads(files[name])
    change(content)
    files[name] = json.dumps(content)


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def first_node(model):
    return model["graph_module"]["graph"]["nodes"][0]


def crafted(marker):
    """Each route by which torch.export.load runs code, and whether the archive is then still usable."""
    code = f"open({str(marker)!r}, 'w')"

    def pickled_weight(files):
        edit_json(files, "weights_config.json", lambda config: config["config"]["1.bias"].update(use_pickle=True))
        files["m/data/weights/weight_1"] = saved(Marker(marker))

    def object_constant(files):
        entry = {"path_name": "custom_obj_0", "is_param": False, "use_pickle": True, "tensor_meta": None}
        edit_json(files, "constants_config.json", lambda config: config["config"].update(thing=entry))
        files["m/data/constants/custom_obj_0"] = pickle.dumps(Marker(marker))

    def shape_expression(model):
        model["graph_module"]["graph"]["tensor_values"]["input"]["sizes"][0]["as_expr"]["expr_str"] = code

    def operator(target):
        call = {"target": target, "inputs": [{"name": "f", "arg": {"as_string": str(marker)}, "kind": 1}]}
        return lambda files: edit_json(files, "model.json", lambda model: first_node(model).update(call))

    def in_name(model):
        first_node(model)["name"] = f"a = {code}; b"

    return {
        "pickled weight": (pickled_weight, False),
        "object constant": (object_constant, False),
        "legacy weights": (lambda files: files.update({"m/data/weights/model.pt": saved(Marker(marker))}), True),
        "sample inputs": (lambda files: files.update({"m/data/sample_inputs/model.pt": saved(Marker(marker))}), True),
        "compiled code": (lambda files: files.update({"m/data/aotinductor/model/x.so": b""}), False),
        "guard": (lambda files: edit_json(files, "model.json", lambda model: model.update(guards_code=[code])), True),
        "shape": (lambda files: edit_json(files, "model.json", shape_expression), True),
        "node name": (lambda files: edit_json(files, "model.json", in_name), True),
        "python function": (operator("torch.os.mkdir"), False),
        "file operator": (operator("torch.ops.aten.from_file.default"), False),
        "operator attribute": (operator("torch.ops.aten.add.__class__"), False),
    }


@pytest.mark.parametrize("route", crafted("unused"))
def test_a_crafted_archive_runs_no_code(route, tmp_path):
    marker = tmp_path / "marker"
    change, usable = crafted(marker)[route]
    path = rezip(export(mlp(), torch.rand(2, 1, 8, 8), tmp_path / "m.pt2"), tmp_path / "crafted.pt2", change)
    if usable:
        assert probe(load(path), ModelSpec()).class_count == 10
    else:
        with pytest.raises(InputError, match="code"):
            load(path)
    assert not marker.exists()


def test_the_crafted_archives_are_real_threats_to_torchs_own_loader(tmp_path):
    marker = tmp_path / "marker"
    path = rezip(
        export(mlp(), torch.rand(2, 1, 8, 8), tmp_path / "m.pt2"), tmp_path / "crafted.pt2", crafted(marker)["guard"][0]
    )
    torch.export.load(path).module()(torch.rand(2, 1, 8, 8))
    assert marker.exists()


def test_weights_that_reach_past_their_bytes_are_refused(tmp_path):
    path = rezip(
        export(mlp(), torch.rand(2, 1, 8, 8), tmp_path / "m.pt2"),
        tmp_path / "short.pt2",
        lambda files: files.update({"m/data/weights/weight_0": b"1234"}),
    )
    with pytest.raises(InputError, match="cannot be read"):
        load(path)


def test_the_allow_list_names_real_tensor_operators_only():
    assert [name for name in ATEN if not hasattr(torch.ops.aten, name)] == []
    assert find_operator("torch.ops.aten.add.str") is None
