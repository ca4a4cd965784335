"""The manual's examples run as they are printed, and its tables are complete."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir

from attacks.catalogue import catalogue
from seepage.schemas.hooks import HookRequest, Trigger
from seepage.schemas.models import Endpoint, Preprocessing, VersionRequest
from seepage.schemas.policies import Policy
from seepage.schemas.recipes import NetworkRecipe
from seepage.schemas.runs import Manifest
from store.settings import Settings
from tests.support.processes import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def run_as_user(command, client, files, tmp_path):
    work = shutil.copytree(files.folder, tmp_path / "work")
    environment = os.environ | {"SEEPAGE_SERVER": client.url, "SEEPAGE_API_KEY": client.key}
    done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
    return work, done.stdout


def test_the_curl_walk_through(either, files, tmp_path):
    work, output = run_as_user(["bash", "-euc", "".join(blocks("http.md", "sh"))], either, files, tmp_path)
    assert json.loads((work / "report.json").read_text())["verdict"] == "fail"
    assert (work / "records.csv").read_text().startswith("set,row,label,")
    assert "Fail: classifier:1" in (work / "report.html").read_text()
    assert '"action":"dataset.deleted"' in output


def test_the_readmes_own_model(client, files, tmp_path):
    (export,), (_, command) = blocks("../README.md", "python"), blocks("../README.md", "sh")
    names = {"model": files.model, "x_train": files.x[:700], "y_train": files.y[:700]}
    with chdir(tmp_path):
        exec(export, names | {"x_holdout": files.x[700:], "y_holdout": files.y[700:]})
    (tmp_path / ".venv").symlink_to(sys.prefix)
    environment = os.environ | {"SEEPAGE_SERVER": client.url, "SEEPAGE_API_KEY": client.key}
    assert subprocess.run(command, shell=True, cwd=tmp_path, env=environment).returncode == 1
    assert json.loads((tmp_path / "report/report.json").read_text())["verdict"] == "fail"


def test_the_sdk_example(client, files, tmp_path):
    work, output = run_as_user([sys.executable, "-c", *blocks("command.md", "python")], client, files, tmp_path)
    assert output == "fail\n"
    assert (work / "out/report.html").exists()


def test_the_json_examples_fit_their_schemas():
    version, mapping = blocks("endpoints.md", "json")
    assert VersionRequest.model_validate_json(version).endpoint.rate_limit == 50
    assert Endpoint(url="http://models.example", **json.loads(mapping)).mapping.outputs
    assert Policy.model_validate_json(*blocks("verdict.md", "json")).waivers
    assert Preprocessing.model_validate_json(*blocks("models-and-data.md", "json")).crop == 224
    assert NetworkRecipe.model_validate_json(*blocks("references.md", "json")).update.momentum == 0.9
    hook, trigger = blocks("pipelines.md", "json")
    assert (HookRequest.model_validate_json(hook).alias, Trigger.model_validate_json(trigger).version) == (
        "audited",
        "v7",
    )
    assert Manifest.model_validate_json(*blocks("federated.md", "json")).info.clients == ["north"]


def test_every_attack_and_setting_is_documented():
    assert [name for name in catalogue() if f"| `{name}` |" not in page("attacks.md")] == []
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page("deployment.md")] == []
