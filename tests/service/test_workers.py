import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from store import leases, presence
from store.blobs import Staged
from tests.support.auditing import finish, submit
from tests.support.deployments import composed, serving
from tests.support.endpoint import endpoint
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """Postgres, Redis and the API, with no worker."""
    with composed(tmp_path_factory.mktemp("idle"), worker=False, SEEPAGE_LEASE_SECONDS="3") as deployment:
        yield deployment


@pytest.fixture
def slow(files):
    """Starts a job that lasts about three seconds, and returns when it is under way."""
    with endpoint(files.logits, latency=0.06) as server:

        def start(client, under_way=200):
            files.register(client)
            settings = {"url": f"{server.url}/v2/models/m", "batch_size": 32, "concurrency": 1}
            model = client.register_model(endpoint=settings)
            server.answered.clear()
            job = submit(client, model, "train", "holdout")
            eventually(lambda: server.records >= under_way)
            return job

        start.server = server
        yield start


def runners(process):
    """Its descendants are the zygote, the keepers and then the runners."""
    return [
        runner
        for zygote in psutil.Process(process.pid).children()
        for keeper in zygote.children()
        for runner in keeper.children()
    ]


def gone(processes):
    return eventually(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes), 10)


def test_cancelling_stops_the_runner(embedded, client, slow):
    job = slow(client)
    eventually(lambda: client.http.get(f"/jobs/{job}").json()["progress"]["fraction"] > 0)
    running = runners(embedded.process)
    assert client.cancel(job).status == "cancelled"
    assert gone(running)
    assert slow.server.records < 1600
    assert client.wait(job).status == "cancelled"


def test_deleting_an_input_cancels_its_running_job(client, slow):
    job = slow(client)
    client.request("DELETE", "/datasets/train")
    assert client.wait(job).status == "cancelled"


def test_a_killed_runner_costs_one_attempt_and_only_the_queries_in_flight(embedded, client, slow, files):
    job = slow(client)
    runners(embedded.process)[0].kill()
    assert finish(client, job)[1]["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)
    assert client.wait(job).attempts == 2
    # One request was in flight, and one more checks that the model has not changed.
    assert 1600 <= slow.server.records <= 1600 + 2 * 32


def test_a_job_that_keeps_crashing_is_given_up_with_the_reason(embedded, client, slow):
    job = slow(client)
    while not (state := client.http.get(f"/jobs/{job}").json())["finished_at"]:
        with suppress(psutil.NoSuchProcess):
            for runner in runners(embedded.process):
                runner.kill()
        time.sleep(0.1)
    assert (state["status"], state["attempts"]) == ("failed", 3)
    assert "SIGKILL" in state["error"]


def test_a_runner_is_held_to_its_time_limit(tmp_path, slow):
    with serving(tmp_path, SEEPAGE_JOB_SECONDS="1.2") as service:
        assert "SEEPAGE_JOB_SECONDS" in service.client().wait(slow(service.client(), under_way=0)).error


def test_a_killed_service_leaves_no_orphan_and_finishes_the_job_on_restart(tmp_path, slow):
    with serving(tmp_path, SEEPAGE_LEASE_SECONDS="3") as service:
        job = slow(service.client())
        family = psutil.Process(service.process.pid).children(recursive=True)
        service.process.kill()
        assert len(family) == 3
        assert gone(family)
    with serving(tmp_path, SEEPAGE_LEASE_SECONDS="3") as service:
        assert finish(service.client(), job)[0].verdict == "fail"


def test_a_job_waits_for_a_worker_and_survives_the_loss_of_its_message(idle, new_project, files):
    client = new_project(idle)
    job = submit(client, files.register(client), "train", "holdout")
    reply = client.http.get(f"/jobs/{job}?wait=0.3")
    assert (reply.json()["status"], reply.headers["retry-after"]) == ("queued", "1")
    subprocess.run([*idle.redis, "flushall"], check=True, capture_output=True)
    with idle.start_worker():
        assert finish(client, job)[0].provenance.device == "cpu"


def test_a_job_that_would_like_a_gpu_goes_to_one_and_comes_back_if_it_disappears(idle, new_project, files):
    client = new_project(idle)
    model = files.register(client)
    with idle.start_worker():
        with idle.store().write() as session:
            presence.announce(session, "a gpu worker that dies", presence.GPU_QUEUE, {})
        job = submit(client, model, "train", "holdout")
        assert subprocess.run([*idle.redis, "llen", "gpu"], capture_output=True, text=True).stdout.strip() == "1"
        assert finish(client, job)[0].provenance.device == "cpu"


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_another_worker_finishes_the_job_of_one_that_ends(idle, new_project, slow, ending):
    client = new_project(idle)
    with idle.start_worker() as worker:
        job = slow(client)
        os.kill(worker.pid, ending)
    with idle.start_worker():
        assert finish(client, job)[0].verdict == "fail"
    events = client.http.get("/events", params={"subject": f"jobs/{job}"}).json()["items"]
    assert [event["action"] for event in events][::-1] == [
        f"job.{what}" for what in ("submitted", "started", "requeued", "started", "succeeded")
    ]


def test_a_job_is_claimed_once_and_a_late_attempt_can_write_nothing(idle, new_project, files, tmp_path):
    client, store = new_project(idle), idle.store()
    job = submit(client, files.register(client), "train", "holdout")
    with store.write() as session:
        late = leases.claim(session, store.settings, job, "a")
        assert leases.claim(session, store.settings, job, "b") is None
        leases.requeue(session, late.actor, late.hold(session))
        assert leases.claim(session, store.settings, job, "b").attempt == 2
    (tmp_path / "signal").write_bytes(b"late")
    staged = Staged.of(tmp_path / "signal")
    with pytest.raises(leases.LeaseLostError), store.write() as session:
        leases.publish(session, store.blobs, late, "signal", staged)
    assert not list(idle.data_dir.rglob(staged.sha256))
    client.cancel(job)
