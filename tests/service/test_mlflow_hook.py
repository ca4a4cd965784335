"""A real MLflow server, from the environment that `make test` gives it."""

import base64
import hmac
import json
import os
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
from cryptography.fernet import Fernet
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from seepage import export_model
from tests.support.auditing import finish
from tests.support.deployments import serving
from tests.support.processes import ROOT, answers, environment_of, eventually, free_port, running
from tests.support.receiver import receiver

SOURCE = "churn-model"


@contextmanager
def mlflow(folder):
    programs, port = environment_of("mlflow"), free_port()
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_TRACKING_URI": url,
        "MLFLOW_WEBHOOK_ALLOWED_SCHEMES": "http",
        "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS": "true",
        "MLFLOW_WEBHOOK_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_WEBHOOK_CACHE_TTL": "0",
        "MLFLOW_WEBHOOK_SECRET_ENCRYPTION_KEY": Fernet.generate_key().decode(),
    }
    server = [
        programs / "mlflow",
        "server",
        "--backend-store-uri",
        "sqlite:///mlflow.db",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    team = [programs / "python", ROOT / "tests/servers/mlflow_register.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with (
        subprocess.Popen(team, env=environment, cwd=folder, **pipes) as script,
        running(server, folder / "mlflow.log", lambda: answers(f"{url}/health"), env=environment, cwd=folder),
        httpx.Client(base_url=f"{url}/api/2.0/mlflow", trust_env=False) as api,
    ):

        def register(model, **tags):
            tags = {f"seepage.{name}": value for name, value in tags.items()}
            print(export_model(model, folder / "model.skops"), SOURCE, json.dumps(tags), file=script.stdin, flush=True)
            return next(line for line in script.stdout if line.startswith("registered")).split()[1]

        def tags(version, unlike=None):
            """Once there is a verdict."""
            found = api.get("/model-versions/get", params={"name": SOURCE, "version": version}).json()["model_version"]
            own = {tag["key"].removeprefix("seepage."): tag["value"] for tag in found.get("tags", ())}
            return own.get("verdict") not in (None, "pending", unlike) and own

        def aliases():
            model = api.get("/registered-models/get", params={"name": SOURCE}).json()["registered_model"]
            return {alias["alias"]: alias["version"] for alias in model.get("aliases", ())}

        yield SimpleNamespace(url=url, api=api, register=register, tags=tags, aliases=aliases)


def signed(secret, body, stamp):
    digest = hmac.digest(secret.encode(), f"id.{stamp}.".encode() + body, "sha256")
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"X-MLflow-Delivery-Id": "id", "X-MLflow-Timestamp": str(stamp), "X-MLflow-Signature": signature}


def test_registering_a_version_is_all_that_it_takes(tmp_path):
    x, y = make_classification(7000, flip_y=0.2, random_state=0)
    rows = {"first": np.arange(2000), "second": np.r_[100:4000], "holdout": np.r_[:100, 4000:7000]}
    forest, plain = RandomForestClassifier(10, random_state=0), LogisticRegression()
    port = {"SEEPAGE_PORT": str(free_port())}
    with mlflow(tmp_path) as registry, receiver() as copy:
        with serving(tmp_path, **port) as service:
            client = service.client()
            for name, index in rows.items():
                np.savez(tmp_path / "data.npz", x=x[index], y=y[index])
                client.register_dataset(tmp_path / "data.npz", name)
            registry.register(forest.fit(x[rows["first"]], y[rows["first"]]))
            settings = {"kind": "mlflow", "url": registry.url, "source": SOURCE, "alias": "audited"}
            settings |= {"members": "first", "non_members": "holdout", "poll_seconds": 86400}
            hook = client.request("PUT", "/hooks/churn", json=settings).json()
            events = [
                {"entity": "MODEL_VERSION", "action": "CREATED"},
                {"entity": "MODEL_VERSION_TAG", "action": "SET"},
            ]
            for url in (hook["trigger_url"], copy.url):
                webhook = {"name": "seepage", "url": url, "secret": hook["secret"], "events": events}
                created = registry.api.post("/webhooks", json=webhook).raise_for_status().json()["webhook"]
                assert registry.api.post(f"/webhooks/{created['webhook_id']}/test", json={}).json()["result"]["success"]

            second = registry.register(forest.fit(x[rows["second"]], y[rows["second"]]), members="second")
            tags = eventually(lambda: registry.tags(second))
            report, records = finish(client, tags["job"])
            assert (tags["verdict"], tags["report"]) == ("fail", f"{service.url}/ui/jobs/{tags['job']}")
            assert float(tags["auc"]) == round(report.figures.auc, 4)
            assert report.results["update-ratio"].members == 2000
            assert records[records["set"] == "added"]["row"].tolist() == list(range(1900, 3900))
            assert (report.controls.left_out[-1].in_both_sets, registry.aliases()) == (100, {})

            headers, body = next(
                sent for sent in copy.received if b'"created"' in sent[1] and SOURCE.encode() in sent[1]
            )
            headers = {name: value for name, value in headers.items() if name.lower().startswith("x-mlflow")}
            deliveries = [
                (headers, body, 202),
                (headers, body.replace(b'"2"', b'"1"'), 401),
                ({}, body, 401),
                (signed("a guess", body, int(time.time())), body, 401),
                (signed(hook["secret"], body, int(time.time()) - 600), body, 401),
            ]
            for headers, body, status in deliveries:
                assert (
                    httpx.post(hook["trigger_url"], headers=headers, content=body, trust_env=False).status_code
                    == status
                )
            time.sleep(1)
            assert len(list(client.items("/jobs"))) == 1

        third = registry.register(plain.fit(x[rows["second"]], y[rows["second"]]), members="second")
        with serving(tmp_path, key=service.key, **port) as service:
            assert eventually(lambda: registry.tags(third))["verdict"] == "pass"
            assert registry.aliases() == {"audited": third}

            wrong = {"name": SOURCE, "version": third, "key": "seepage.members", "value": "misspelt"}
            registry.api.post("/model-versions/set-tag", json=wrong)
            assert eventually(lambda: registry.tags(third, unlike="pass")).keys() == {
                "verdict",
                "members",
                "model",
                "note",
            }
            pulls = list(service.client().items("/hooks/churn/pulls"))
            assert "no dataset 'misspelt'" in pulls[0]["note"]
            assert [pull["state"] for pull in pulls[1:]] == ["done", "predecessor"]
            assert len(list(service.client().items("/jobs"))) == 2
