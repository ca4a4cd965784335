import copy
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from seepage import Recorder, SeepageError
from seepage.connection import ServiceError
from tests.support.auditing import audit, audit_with
from tests.support.processes import ROOT, environment_of, free_port, seepage
from tests.support.samples import mlp, train

NAMES = np.array(["north", "south", "east"])[np.arange(700) % 3]


@pytest.fixture
def members(client, files, tmp_path):
    files.register(client)
    np.savez(tmp_path / "members.npz", x=files.x[:700], y=files.y[:700], group=NAMES)
    return client.register_dataset(tmp_path / "members.npz", "members").name


@pytest.mark.parametrize("transport", ["grpc", "messages"])
def test_a_real_flower_run_is_recorded_and_audited(client, members, tmp_path, transport):
    np.savez(tmp_path / "start.npz", **{name: weight.numpy() for name, weight in mlp().state_dict().items()})
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "FLWR_HOME": str(tmp_path)}
    command = [environment_of("flower") / "python", ROOT / "tests/servers/flower_run.py", transport, str(free_port())]
    environment = os.environ | quiet | {"PYTHONPATH": str(ROOT / "client"), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)

    run = client.register_model(tmp_path / "run", architecture="classifier")
    assert (run.info.run.rounds, run.info.run.clients) == ([1, 2, 4, 6, 7], ["east", "north", "south"])
    report, _ = audit(client, run, members, "holdout", attacks=())
    found = report.results["federated-passive"]
    assert (report.verdict, found.options["view"]) == ("fail", "server")
    assert found.auc.low > 0.9 > 0.65 > report.results["loss"].auc.value
    assert {part.name: part.auc.low > 0.85 for part in found.breakdown if part.by == "group"} == dict.fromkeys(
        NAMES, True
    )
    assert "<td>north</td>" in client.request("GET", f"/jobs/{report.job}/report").text


@pytest.fixture(scope="module")
def recorded(files, tmp_path_factory):
    """From a plain loop, with no uploads, as under secure aggregation."""
    recorder, model = Recorder(tmp_path_factory.mktemp("run")), mlp()
    for number in (1, 2):
        before = copy.deepcopy(model)
        train(model, files.x[:700], files.y[:700], 20)
        recorder.record(number, sent=before.state_dict(), aggregate=model.state_dict())
    return recorder.folder


def test_a_run_of_aggregates_from_the_command_line(client, files, recorded, tmp_path):
    inputs = (
        "--model",
        recorded,
        "--architecture",
        "model.pt2",
        "--members",
        "train.npz",
        "--non-members",
        "holdout.npz",
    )
    options = ("--out", tmp_path, "--server", client.url)

    def run(attack):
        return seepage("audit", *inputs, *options, "--attack", attack, cwd=files.folder, SEEPAGE_API_KEY=client.key)

    assert "only aggregates" in run("federated-passive:view=server").stderr
    assert run("federated-passive:rounds=2").returncode == 1
    result = json.loads((tmp_path / "report.json").read_text())["results"]["federated-passive"]
    assert (result["options"]["view"], result["details"]["rounds"]) == ("participant", [2])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "1-sent.safetensors").unlink(), "lacks '1-sent.safetensors'"),
        (lambda folder: save_file({"other": torch.ones(1)}, folder / "1-sent.safetensors"), "Record whole models"),
        (
            lambda folder: (folder / "manifest.json").write_text(
                (folder / "manifest.json").read_text().replace("1-sent", "../x")
            ),
            "should match",
        ),
    ],
)
def test_a_broken_run_is_refused(client, files, recorded, tmp_path, spoil, words):
    files.register(client)
    spoil(shutil.copytree(recorded, tmp_path / "run"))
    with pytest.raises(ServiceError, match=words):
        client.register_model(tmp_path / "run", architecture="classifier")


def test_the_recorder_overwrites_nothing_and_guesses_no_names(recorded, tmp_path):
    with pytest.raises(SeepageError, match="already holds a run"):
        Recorder(recorded)
    with pytest.raises(SeepageError, match="have no names"):
        Recorder(tmp_path).record(1, sent=[np.ones(1)], aggregate=[np.ones(1)])


def test_an_active_attack_grades_only_its_targets(client, members):
    recipe = {
        "optimizer": "adam",
        "learning_rate": 0.01,
        "epochs": 60,
        "batch_size": 64,
        "federation": {"local_epochs": 3},
    }
    attack = {"federated-active": {"victim": "south", "targets": 80, "attacked_rounds": 2}}
    report, records = audit_with(client, "classifier", attack, members, recipe=recipe)
    result, scored = report.results["federated-active"], records.dropna(subset="federated-active")
    assert (report.verdict, result.access, result.members, result.non_members) == ("fail", "training", 80, 80)
    assert set(NAMES[scored.loc[scored["set"] == "member", "row"]]) == {"south"}
    assert str(result.details["rate"]) in result.details["auc_by_rate_on_other_records"]
    assert "costs the model" in client.request("GET", f"/jobs/{report.job}/report").text
