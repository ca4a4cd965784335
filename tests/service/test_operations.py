"""What an operator relies on: limits, fairness, retention, the history's chain, monitoring and backups."""

import json
import os
import subprocess
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text, update

from seepage import JobRequest
from seepage.connection import ServiceError
from store.blobs import Staged
from store.keys import authenticate
from store.retention import tidy
from store.tables import DatasetRow, JobRow, now
from tests.service.test_docs import blocks
from tests.support.auditing import audit, finish, stored_files, submit
from tests.support.deployments import composed, object_store, serving
from tests.support.endpoint import endpoint
from tests.support.processes import answers, eventually, program, seepage

JOB = {"model": "classifier", "members": "train", "non_members": "holdout", "attacks": [{"name": "loss"}]}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A service whose database and folder the tests may change."""
    limits = {"SEEPAGE_MAX_QUEUED_JOBS": "2", "SEEPAGE_REQUESTS_PER_MINUTE": "200"}
    with serving(tmp_path_factory.mktemp("own"), **limits) as deployment:
        yield deployment


@pytest.fixture
def endless(files):
    """Starts a job that outlasts the test."""
    with endpoint(files.logits, latency=0.1) as server:
        started = []

        def start(client):
            slow = {"url": f"{server.url}/v2/models/m", "batch_size": 1, "concurrency": 1}
            files.register(client)
            job = submit(client, client.register_model(endpoint=slow), "train", "holdout")
            eventually(lambda: client.request("GET", f"/jobs/{job}").json()["status"] == "running")
            started.append(client)
            return job

        yield start
        for client in started:
            for job in client.items("/jobs"):
                client.http.post(f"/jobs/{job['id']}/cancel")


def test_a_full_queue_refuses_and_does_not_starve_another_project(own, new_project, files, endless):
    busy, other = new_project(own), new_project(own)
    long = endless(busy)
    replies = [busy.http.post("/jobs", json=JOB) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 429]
    assert ("SEEPAGE_MAX_QUEUED_JOBS" in replies[2].text, replies[2].headers["Retry-After"]) == (True, "5")
    assert audit(other, files.register(other), "train", "holdout")[0].verdict == "fail"
    assert [job["status"] for job in busy.items("/jobs")] == ["queued", "queued", "running"]

    families = text_string_to_metric_families(httpx.get(f"{own.url}/metrics").text)
    metrics = {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}
    assert (metrics["seepage_queue_depth", "cpu"], metrics["seepage_jobs_running",]) == (2, 1)
    assert metrics["seepage_job_seconds_count",] >= metrics["seepage_jobs_ended_total", "succeeded"] >= 1
    assert f'event="attempt started" attempt=1 job={long}' in own.log.read_text()


def test_too_many_requests_and_too_deep_json_are_refused(own, new_project):
    client = new_project(own)
    for path in ("/jobs", "/datasets"):
        reply = client.http.post(path, content="[" * 100_000, headers={"Content-Type": "application/json"})
        assert (reply.status_code, "nested over 64" in reply.text) == (422, True)
    headers = {"X-Request-Id": "pipeline-7"}
    reply = client.http.put("/policies/p", json={"waivers": {"shift": '\\"[' * 100}}, headers=headers)
    assert (reply.status_code, reply.headers["X-Request-Id"]) == (200, "pipeline-7")
    eventually(lambda: "request=pipeline-7" in own.log.read_text())
    statuses = [client.http.get("/keys").status_code for _ in range(260)]
    assert (statuses[190], statuses.count(429) > 20) == (200, True)
    assert new_project(own).http.get("/keys").status_code == 200


def test_retention_removes_only_what_is_old_and_unused(own, new_project, files, endless):
    idle, busy, store = new_project(own), new_project(own), own.store()
    job = audit(idle, files.register(idle), "train", "holdout")[0].job
    running = endless(busy)

    def tidied(**days):
        with store.write() as session:
            session.execute(
                update(JobRow).where(JobRow.public_id == job).values(finished_at=now() - timedelta(days=40))
            )
            session.execute(update(DatasetRow).values(created_at=now() - timedelta(days=40)))
        store.settings = store.settings.model_copy(update=days)
        before = set(stored_files(own))
        tidy(store)
        return {path for path in before - set(stored_files(own)) if "scratch" not in path.parts}

    assert len(tidied()) == 2
    assert finish(idle, job)[0].verdict == "fail"
    assert len(tidied(result_days=50)) == 0
    assert len(tidied(result_days=35)) == 1
    with pytest.raises(ServiceError, match="for its age"):
        idle.result(job)
    tidied(dataset_days=35)
    assert [[data["name"] for data in client.items("/datasets")] for client in (idle, busy)] == [
        [],
        ["holdout", "train"],
    ]
    assert busy.request("GET", f"/jobs/{running}").json()["status"] == "running"


def test_a_file_that_a_crash_left_is_collected_and_another_databases_is_not(own, new_project, tmp_path):
    store, client = own.store(), new_project(own)
    with store.read() as session:
        project = authenticate(session, client.key).project_id
    (tmp_path / "file").write_bytes(b"never committed")
    staged = store.stage(project, Staged.of(tmp_path / "file"))
    with pytest.raises(KeyboardInterrupt), store.write() as session:
        store.blobs.add(session, project, staged)
        (foreign := next(own.data_dir.rglob(staged.sha256)).with_name("0" * 64)).write_bytes(b"not ours")
        raise KeyboardInterrupt
    tidy(store)
    assert list(foreign.parent.iterdir()) == [foreign]


def test_the_chain_shows_a_changed_a_missing_and_a_cut_off_event(own, new_project):
    client = new_project(own)
    for name in "abc":
        client.request("PUT", f"/policies/{name}", json={"waivers": {"shift": "é 0.1"}})
    last, middle, first = (event["id"] for event in list(client.items("/events"))[:3])

    def verified(*arguments):
        done = seepage("events", "verify", "--json", *arguments, SEEPAGE_SERVER=client.url, SEEPAGE_API_KEY=client.key)
        return done.returncode, json.loads(done.stdout)

    def tamper(*statements):
        with own.store().write() as session:
            for statement in statements:
                session.execute(text(statement))

    status, whole = verified()
    assert (status, whole["events"]) == (0, 5)
    tamper("DROP TRIGGER events_no_update", "DROP TRIGGER events_no_delete", f"DELETE FROM events WHERE id = {last}")
    assert "cut short" in verified("--known", whole["hash"])[1]["error"]
    tamper(f"UPDATE events SET actor = 'someone' WHERE id = {first}")
    assert verified() == (1, {"error": f"Event {first} was changed, or what came just before it was."})
    tamper(f"DELETE FROM events WHERE id = {first}")
    assert f"Event {middle} " in verified()[1]["error"]


def test_the_manuals_backup_restores(deployment, either, files, tmp_path):
    job, (postgres, restore, sqlite) = (
        audit(either, files.register(either), "train", "holdout")[0].job,
        blocks("operations.md", "sh"),
    )
    path = f"{Path(program('pg_dump')).parent}:{os.environ['PATH']}"

    def run(script, settings):
        subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=os.environ | settings | {"PATH": path}, check=True)

    settings = {"SEEPAGE_DATA_DIR": str(tmp_path / "backup")}
    if url := deployment.settings.get("SEEPAGE_DATABASE_URL"):
        run(postgres, deployment.settings)
        subprocess.run([program("psql"), url, "-qc", "CREATE DATABASE restored"], check=True)
        settings = {
            "SEEPAGE_DATA_DIR": str(tmp_path / "data"),
            "SEEPAGE_DATABASE_URL": f"{url.rpartition('/')[0]}/restored",
        }
        run(restore, settings)
    else:
        run(sqlite, deployment.settings)
    with serving(tmp_path, key=either.key, **settings) as restored:
        client = restored.client()
        assert finish(client, job)[1].equals(audit(client, "classifier", "train", "holdout")[1])
        assert seepage("events", "verify", SEEPAGE_SERVER=client.url, SEEPAGE_API_KEY=client.key).returncode == 0


def test_workers_that_share_no_folder_share_a_jobs_shards_through_s3(files, tmp_path):
    (tmp_path / "s3").mkdir()
    recipe = {"optimizer": "adam", "learning_rate": 0.01, "epochs": 150, "batch_size": 64}
    request = JobRequest(**JOB | {"attacks": [{"name": "lira", "options": {"references": 12}}]}, recipe=recipe)
    with (
        object_store(tmp_path / "s3") as (server, s3, settings),
        composed(tmp_path, worker=False, OMP_NUM_THREADS="1", **settings) as deployment,
        deployment.start_worker(SEEPAGE_DATA_DIR=str(tmp_path / "first")),
        deployment.start_worker(SEEPAGE_DATA_DIR=str(tmp_path / "second")),
    ):
        client = deployment.client()
        files.register(client)
        assert client.register_dataset(files.folder / "train.npz", "again").info.records == 700
        report, records = finish(client, client.submit(request).id)
        assert (report.controls.references.count, len(records)) == (12, 1600)
        eventually(lambda: "event=helped" in deployment.log.read_text())
        assert "shards=0" not in next(line for line in deployment.log.read_text().splitlines() if "=helped" in line)
        assert not list(tmp_path.glob("*/blobs/*"))
        for path in (
            "datasets/train",
            "datasets/again",
            "datasets/holdout",
            "datasets/new-records",
            "models/classifier",
        ):
            client.request("DELETE", f"/{path}")
        assert s3.list_objects_v2(Bucket="blobs")["KeyCount"] == 0
        assert answers(f"{deployment.url}/readyz")
        server.kill()
        checks = httpx.get(f"{deployment.url}/readyz", timeout=30).json()["checks"]
        assert checks == {"database": True, "broker": True, "storage": False}
