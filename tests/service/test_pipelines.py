"""The SDK's conveniences, the commands for a running service, the exports, and the examples."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from markdown_it import MarkdownIt

from seepage import SeepageError, reserve_holdout
from tests.support.processes import ROOT, SEEPAGE, seepage

HOSTILE = ["<img src=x onerror=alert(1)>", "[x](http://a.example) | @everyone `c` **b**", "]]>&\x1b\x0b", "=1+1"]


def test_a_holdout_is_random_and_stays_put_as_the_data_grows():
    _, held = reserve_holdout(range(20_000), 0.2)
    assert len(held) == pytest.approx(4000, abs=200)
    assert np.mean(held) == pytest.approx(10_000, abs=300)
    later = np.random.default_rng(0).permutation(30_000)
    for spelling in (later, later.astype(float), later.astype(str)):
        assert sorted(row for row in later[reserve_holdout(spelling, 0.2)[1]] if row < 20_000) == held
    assert reserve_holdout("abcdefghij", 0.3) == ([1, 2, 3, 5, 6, 7, 9], [0, 4, 8])  # In every release.
    with pytest.raises(SeepageError, match="position 1 has no id"):
        reserve_holdout([1, float("nan")])


def test_the_same_bytes_are_uploaded_once_and_a_retry_makes_no_second_version(client, embedded, new_project, files):
    sent, size = [], files.pt2.stat().st_size
    versions = [client.register_model(files.pt2, name, on_upload=lambda *at: sent.append(at)) for name in "aab"]
    assert [version.ref for version in versions] == ["a:1", "a:2", "b:1"]
    assert (sent.count((size, size)), sent[-1]) == (1, (size, size))
    again = {"json": {"sha256": versions[0].sha256}, "headers": {"Idempotency-Key": "once"}}
    assert [client.request("POST", "/models/a/versions", **again).json()["version"] for _ in range(2)] == [3, 3]
    with pytest.raises(SeepageError, match="no file with that hash"):
        new_project(embedded).request("POST", "/models/a/versions", **again)


def test_the_commands_of_a_running_service(client, files, tmp_path):
    def run(*arguments, status=0):
        done = seepage(*arguments, cwd=files.folder, SEEPAGE_SERVER=client.url, SEEPAGE_API_KEY=client.key)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    assert run("datasets", "register", "train", "train.npz", "--json")["info"]["records"] == 700
    run("datasets", "register", "holdout", "holdout.npz", "--settings", '{"label": "y"}')
    assert "pt2" in run("models", "register", "digits", "model.pt2")
    job = run("jobs", "submit", "digits", "--members", "train", "--non-members", "holdout", "--json")["id"]
    assert run("jobs", "wait", job, "--json", status=1)["figures"]["auc"] > 0.6
    assert job in run("jobs", "list", "--verdict", "fail", "--model", "digits:1")
    assert run("jobs", "list", "--model", "other", "--json") == []
    run("jobs", "download", job, tmp_path, "--export", "junit")
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "junit.xml",
        "records.csv",
        "report.html",
        "report.json",
    ]
    assert "secret: " in run("hooks", "save", "ci", "--settings", '{"kind": "generic"}')
    run("keys", "revoke", run("keys", "create", "ci", "--role", "read", "--json")["id"])
    run("models", "delete", "digits:1")
    assert "no model 'digits'" in run("models", "show", "digits", status=2)
    assert "no such field" in run("datasets", "register", "a", "train.npz", "--settings", '{"lable": "y"}', status=2)


def test_exports_are_valid_and_hostile_names_stay_text(client, files, tmp_path):
    names = np.array([*HOSTILE, *"456789"])
    for name, rows in (("train", slice(700)), ("holdout", slice(700, None))):
        np.savez(tmp_path / "data.npz", x=files.x[rows], y=names[files.y[rows]])
        client.register_dataset(tmp_path / "data.npz", name)
    model = client.register_model(files.pt2, classes=names.tolist())
    policy = {"waivers": {"shift": " ".join(HOSTILE)}, "required_classes": [" ".join(HOSTILE)], "limits": {"auc": 1}}
    report = client.audit(model, "train", "holdout", attacks=[{"name": "loss"}], policy=policy)
    client.download(report.job, tmp_path, ["junit", "summary", "model-card"])

    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (report.verdict, suite.find("testcase/failure").get("type")) == ("inconclusive", "inconclusive")
    assert HOSTILE[0] in suite.find("testcase/failure").text
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "summary.md").read_text())
    assert "&lt;img src=x" in page
    assert (page.count("<a "), page.count("<table>"), "<img" in page, "@everyone" in page) == (1, 1, False, False)
    card = (tmp_path / "model-card.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_7).validate_str(card) is None
    metric = json.loads(card)["components"][0]["modelCard"]["quantitativeAnalysis"]["performanceMetrics"][0]
    assert float(metric["value"]) == report.results["loss"].auc.value


@pytest.mark.parametrize(
    ("example", "status", "writes"),
    [
        ("pipeline.sh", 1, "audit/model-card.json"),
        ("train.py", 0, "audit/report.html"),
        ("github-actions.yml", 1, "step"),
    ],
)
def test_the_examples(client, files, tmp_path, example, status, writes):
    path, work = ROOT / "examples" / example, shutil.copytree(files.folder, tmp_path / "work")
    command = [sys.executable if path.suffix == ".py" else "sh", path]
    if path.suffix == ".yml":
        steps = yaml.safe_load(path.read_text())["jobs"]["audit"]["steps"]
        command = ["bash", "-ec", next(step["run"] for step in steps if step.get("name") == "Audit")]
    environment = {"SEEPAGE_SERVER": client.url, "SEEPAGE_API_KEY": client.key, "GITHUB_STEP_SUMMARY": "step"}
    environment["PATH"] = f"{Path(SEEPAGE).parent}:{os.environ['PATH']}"
    done = subprocess.run(command, cwd=work, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert ("pass" if status == 0 else "fail") in (work / writes).read_text()
