import json
import shutil
import signal
import subprocess
import sys
import sysconfig

import boto3
import numpy as np
import pandas as pd
import pytest
from moto.server import ThreadedMotoServer

from seepage.connection import ServiceError
from tests.support.deployments import SECRETS, serving
from tests.support.endpoint import endpoint
from tests.support.processes import ROOT, SEEPAGE, clean_environment, eventually, free_port, seepage

DATA = ("--members", "train.npz", "--non-members", "holdout.npz")


@pytest.fixture
def remote(client, files):
    return lambda *arguments: seepage(
        "audit", *arguments, "--server", client.url, cwd=files.folder, SEEPAGE_API_KEY=client.key
    )


def test_an_embedded_audit_beside_folders_named_like_ours_leaves_nothing_behind(files, tmp_path):
    work = shutil.copytree(files.folder, tmp_path / "work")
    for name in ("api", "attacks", "workers", "store"):
        (work / name).mkdir()
        (work / name / "__init__.py").write_text("raise SystemExit('shadowed')")
    (scratch := tmp_path / "scratch").mkdir()
    update = ("--model", "updated.pt2", "--previous", "model.pt2", "--added", "new-records.npz")
    done = seepage(
        "audit", *update, *DATA, "--out", "out", cwd=work, PYTHONPATH=".", TMPDIR=str(scratch), HOME=str(scratch)
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "FAIL" in done.stdout
    assert list(scratch.iterdir()) == []

    report, records = json.loads((work / "out/report.json").read_text()), pd.read_csv(work / "out/records.csv")
    assert report["results"]["update-diff"]["auc"]["low"] > 0.6
    assert records.groupby("set")[["loss", "update-diff"]].count().T.to_dict() == {
        "member": {"loss": 700, "update-diff": 0},
        "added": {"loss": 0, "update-diff": 197},
        "non_member": {"loss": 900, "update-diff": 900},
    }
    assert "<polyline" in (work / "out/report.html").read_text()


def test_exit_statuses_options_and_no_second_upload(remote, client):
    lax = {"limits": {"auc": 1, "tpr_at_1pct_fpr": 1, "tpr_at_01pct_fpr": 1}}
    model = ("--model", "model.pt2", *DATA)
    assert remote(*model, "--policy", json.dumps(lax)).returncode == 0
    assert (
        remote(*model, "--policy", json.dumps(lax), "--attack", "res-mia:steps=2,upsampling=bilinear").returncode == 3
    )
    misspelt = remote(*model, "--attack", "res-mia:step=2")
    assert (misspelt.returncode, "Did you mean 'steps'" in misspelt.stderr) == (2, True)
    plan = remote(*model, "--dry-run")
    assert (plan.returncode, "A pass can be reached" in plan.stdout) == (0, True)
    events = [event["action"] for event in client.http.get("/events").json()["items"]]
    assert [events.count(action) for action in ("dataset.registered", "model.registered", "job.submitted")] == [2, 1, 2]


def test_registered_names(remote, client, files):
    files.register(client)
    assert (
        remote(
            "--model", "classifier:1", "--members", "train", "--non-members", "holdout", "--attack", "loss"
        ).returncode
        == 1
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--model", "absent.pt2", *DATA), "no file or folder 'absent.pt2'"),
        (("--model", "model.pt2", "--non-members", "holdout.npz"), "--members"),
        (("--model", "model.pt2", *DATA, "--previous", "model.pt2"), "one for each --previous"),
        (("--model", "model.pt2", *DATA, "--preprocessing", "{"), "must be JSON"),
        (("--model", "model.pt2", *DATA, "--server", "http://127.0.0.1:1"), "SEEPAGE_API_KEY"),
    ],
)
def test_a_bad_command_exits_with_2_and_no_traceback(files, arguments, words):
    done = seepage("audit", *arguments, cwd=files.folder)
    assert done.returncode == 2
    assert words in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_embedded_audit_of_a_url_cleans_up_however_it_ends(files, tmp_path, ending):
    with endpoint(files.logits, latency=0.3) as server:
        command = [SEEPAGE, "audit", "--model", f"{server.url}/v2/models/m", *DATA, "--header", "Authorization: $TOKEN"]
        seen = set()
        server.interfere = lambda request, _: seen.add(request.headers["Authorization"])
        with subprocess.Popen(
            command, cwd=files.folder, env=clean_environment(TMPDIR=str(tmp_path), TOKEN="t0ken")
        ) as process:
            eventually(lambda: server.records > 100)
            process.send_signal(ending)
    assert process.returncode in (2, -signal.SIGKILL)
    assert seen == {"t0ken"}
    assert eventually(lambda: not list(tmp_path.iterdir()), 15)


def test_data_by_s3_uri_under_allowed_prefixes_only(files, tmp_path):
    port = free_port()
    aws = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "a",
        "AWS_SECRET_ACCESS_KEY": "b",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    moto = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    moto.start()
    s3 = boto3.client(
        "s3", "us-east-1", endpoint_url=aws["AWS_ENDPOINT_URL"], aws_access_key_id="a", aws_secret_access_key="b"
    )
    s3.create_bucket(Bucket="data")
    for key in ("audits/train.npz", "audits-private/train.npz"):
        s3.upload_file(str(files.folder / "train.npz"), "data", key)
    for part in range(2):
        s3.put_object(Bucket="data", Key=f"audits/table/{part}.csv", Body=f"a,label\n{part},x\n")
    with serving(tmp_path, SEEPAGE_ALLOWED_S3_PREFIXES="s3://data/audits", **aws) as service:
        register = service.client().register_dataset
        assert [register(f"s3://data/audits/{key}").info.records for key in ("train.npz", "table/")] == [700, 2]
        for key in ("audits-private/train.npz", "audits/../audits-private/train.npz"):
            with pytest.raises(ServiceError, match="SEEPAGE_ALLOWED_S3_PREFIXES"):
                register(f"s3://data/{key}")
        with pytest.raises(ServiceError, match="cannot be read"):
            register("s3://data/audits/absent")
    moto.stop()


def test_the_wheel_works_outside_the_checkout(files, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install = ["-m", "pip", "--python", tmp_path / "env/bin/python", "install", "--no-deps", *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, *install], check=True, capture_output=True)
    # The libraries are borrowed. The checkout is not, since a path added in this way has its .pth files ignored.
    next(tmp_path.glob("env/lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    command = [tmp_path / "env/bin/seepage", "audit", "--model", "model.pt2", *DATA, "--out", tmp_path / "out"]
    assert subprocess.run(command, cwd=files.folder, env=clean_environment(), capture_output=True).returncode == 1
    assert np.allclose(pd.read_csv(tmp_path / "out/records.csv")["loss"], files.loss, atol=1e-4)


def test_the_demo_fails_the_leaky_models_and_passes_the_careful_one(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/demo.py"],
        cwd=tmp_path,
        env=clean_environment(),
        check=True,
        capture_output=True,
    )
    verdicts = {path.parent.name: json.loads(path.read_text())["verdict"] for path in tmp_path.glob("*/*/report.json")}
    assert verdicts == {"leaky": "fail", "regularised": "pass", "weights": "fail", "update": "fail"}


def test_compose_accepts_the_file_only_with_its_secrets(tmp_path):
    (tmp_path / "empty").touch()
    plugin = (
        shutil.which("docker") and subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    )
    compose = (
        ["docker", "compose"] if plugin else [shutil.which("docker-compose") or pytest.skip("Compose is not installed")]
    )
    command = [*compose, "--env-file", tmp_path / "empty", "--profile", "gpu", "config", "--services"]
    secrets = dict.fromkeys(SECRETS, "x" * 32)
    done = subprocess.run(
        command, cwd=ROOT, env=clean_environment(**secrets), capture_output=True, text=True, check=True
    )
    assert set(done.stdout.split()) == {"migrate", "api", "worker", "gpu-worker", "postgres", "redis"}
    for missing in SECRETS:
        assert subprocess.run(
            command, cwd=ROOT, env=clean_environment(**secrets | {missing: ""}), capture_output=True
        ).returncode
