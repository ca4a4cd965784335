"""MLflow's and KServe's own servers, each from the environment that `make test` gives it."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.support.auditing import audit
from tests.support.processes import ROOT, answers, environment_of, free_port, running, seepage
from tests.support.samples import people


def server_of(name):
    programs = environment_of(name)
    return programs, os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "MLFLOW_DISABLE_TELEMETRY": "true"}


def test_mlflow_models_serve_and_the_folder_that_it_serves(tmp_path):
    (programs, environment), port, frame = server_of("mlflow"), free_port(), people()
    for name, rows in (("all", frame), ("a", frame[:600]), ("b", frame[600:])):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    subprocess.run(
        [programs / "python", ROOT / "tests/servers/mlflow_model.py", "all.csv", "model"],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    expected = np.load(tmp_path / "model.npy")[np.arange(1200), (frame["label"] == "yes").astype(int)]

    command = [
        programs / "mlflow",
        "models",
        "serve",
        "-m",
        "model",
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        str(port),
    ]
    with running(
        command, tmp_path / "log", lambda: answers(f"http://127.0.0.1:{port}/ping"), env=environment, cwd=tmp_path
    ):
        for model in (f"http://127.0.0.1:{port}/invocations", "model"):
            done = seepage(
                "audit", "--model", model, "--members", "a.csv", "--non-members", "b.csv", "--out", "out", cwd=tmp_path
            )
            assert done.returncode == 1, done.stderr
            assert np.exp(pd.read_csv(tmp_path / "out/records.csv")["loss"].to_numpy()) == pytest.approx(
                expected, abs=1e-4
            )


def test_kserve_over_both_of_its_protocols(client, files, tmp_path):
    (programs, environment), port = server_of("kserve"), free_port()
    files.register(client)
    np.savez(tmp_path / "weights.npz", **{name: value.numpy() for name, value in files.model.state_dict().items()})
    command, url = (
        [programs / "python", ROOT / "tests/servers/kserve_model.py", "weights.npz", str(port)],
        f"http://127.0.0.1:{port}",
    )
    with running(command, tmp_path / "log", lambda: answers(f"{url}/v1/models/m"), env=environment, cwd=tmp_path):
        for path in ("/v1/models/m:predict", "/v2/models/m/infer"):
            model = client.register_model(endpoint={"url": url + path}, sample="holdout")
            assert audit(client, model, "train", "holdout")[1]["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)
