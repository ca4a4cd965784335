import numpy as np
import pytest
import torch
from torch import nn

from seepage import export_model
from tests.support.auditing import audit_with


def test_records_too_large_to_hold_are_streamed_to_the_same_gradients(client, tmp_path):
    torch.manual_seed(0)
    random, model = np.random.default_rng(0), nn.Sequential(nn.AvgPool2d(100), nn.Flatten(), nn.Linear(48, 3))
    small, labels = random.normal(size=(150, 3, 4, 4)).astype("float32"), random.integers(3, size=150)
    for name, rows in (("train", slice(80)), ("holdout", slice(80, None))):
        np.savez_compressed(tmp_path / "data.npz", x=small[rows].repeat(100, 2).repeat(100, 3), y=labels[rows])
        client.register_dataset(tmp_path / "data.npz", name)
    version = client.register_model(export_model(model, tmp_path / "m.pt2", np.zeros((2, 3, 400, 400), "float32")))
    report, records = audit_with(client, version.ref, {"gradient-norm": {}, "gradient-attribution": {}})
    inputs = torch.as_tensor(small).flatten(1)
    errors = model[2](inputs).softmax(1).detach() - nn.functional.one_hot(torch.as_tensor(labels))
    expected = errors.norm(dim=1) * (inputs.square().sum(1) + 1).sqrt()
    assert np.exp(-records["gradient-norm"].to_numpy()) == pytest.approx(expected.numpy(), rel=1e-3)
    assert "gradient-attribution" in report.results


def test_attacks_on_weights_are_summed_up_apart_and_count_only_under_a_policy_that_grants_them(client, files):
    model = files.register(client)
    attacks = {"loss": {}, "gradient-attribution": {}, "white-box": {"epochs": 8}}
    granted, denied = (
        audit_with(client, model.ref, attacks, policy={"access": access})[0] for access in ("weights", "scores")
    )
    assert (granted.summaries["outputs"].strongest_attack, granted.summaries["weights"].verdict) == ("loss", "fail")
    assert {"gradient-attribution", "white-box"} <= {reason.attack for reason in granted.reasons}
    assert {reason.attack for reason in denied.reasons} == {"loss"}
    page = client.request("GET", f"/jobs/{granted.job}/report").text
    assert "with 100% of <code>members</code>" in page
    assert "Give a <code>recipe</code>" in page
