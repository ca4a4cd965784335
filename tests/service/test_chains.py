import copy
import json

import numpy as np
import pandas as pd
import pytest

from seepage import export_model
from tests.support.auditing import audit
from tests.support.endpoint import endpoint
from tests.support.processes import seepage
from tests.support.samples import digits, train


@pytest.fixture
def chain(client, files, tmp_path):
    """Three versions, and the records of the two updates between them."""
    x, y, models = *digits(), [files.model]
    files.register(client)
    for name, rows in (("first", slice(1600, 1700)), ("second", slice(1700, None))):
        np.savez(tmp_path / "data.npz", x=x[rows], y=y[rows])
        client.register_dataset(tmp_path / "data.npz", name)
        models.append(train(copy.deepcopy(models[-1]), x[rows], y[rows], 10, 0.003))
        client.register_model(export_model(models[-1], tmp_path / "model.pt2", x), "classifier")
    return models


def updates(*versions):
    return [{"previous": version, "added": name} for version, name in zip(versions, ("first", "second"), strict=True)]


def test_a_chain_of_a_snapshot_an_endpoint_and_a_file_scores_as_files_do(client, files, chain):
    by_files, expected = audit(
        client, "classifier:3", None, "holdout", (), updates=updates("classifier:1", "classifier:2")
    )
    assert by_files.results["update-attribution"].access == "weights"
    assert by_files.results["update-delta"].assignment.specific_accuracy > 0.3
    changed = expected[expected["set"] == "added"]
    assert (changed["assigned_update"] == changed["update"]).mean() == by_files.results[
        "update-delta"
    ].assignment.specific_accuracy

    with endpoint(files.logits) as server:
        served = client.register_model(endpoint={"url": f"{server.url}/v2/models/m"}).ref
        for name, known in (("whole", ["first", "second"]), ("partial", ["first"])):
            audit(client, served, "train", "holdout", snapshot={"name": name, "datasets": known})
        server.predict = lambda x: files.logits(x, chain[1])
        server.answered.clear()
        mixed, scores = audit(client, "classifier:3", None, "holdout", (), updates=updates("whole", served))
        assert server.records <= mixed.plan.transfers[0].queries * 1.1
        partial, _ = audit(client, "classifier:3", None, "holdout", (), updates=updates("partial", served))

    assert mixed.results["update-attribution"].access == "scores"
    for name in ("update-diff", "update-back-front", "update-delta"):
        assert scores[name].to_numpy() == pytest.approx(expected[name].to_numpy(), abs=2e-3, rel=1e-3)
    assert partial.results["update-diff"].members == 197
    assert "holds no answer" in next(item.reason for item in partial.not_tested if item.name == "update-delta")


def test_unlearning_and_a_claimed_epsilon_from_the_command_line(client, files, tmp_path):
    inputs = ("--model", "model.pt2", "--previous", "updated.pt2", "--removed", "new-records.npz", "--out", tmp_path)
    options = ("--non-members", "holdout.npz", "--policy", '{"epsilon": 0.5}', "--server", client.url)
    done = seepage("audit", *inputs, *options, cwd=files.folder, SEEPAGE_API_KEY=client.key)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, report["reasons"][0]["code"]) == (1, "epsilon")
    assert report["results"]["loss"]["auc"]["high"] < 0.6 < report["results"]["update-diff"]["auc"]["low"]
    assert pd.read_csv(tmp_path / "records.csv")["set"].unique().tolist() == ["removed", "non_member"]
    assert "against a claim of 0.5" in (tmp_path / "report.html").read_text()
