"""A stream of jobs on Postgres, Redis and two workers, under seeded faults. `benchmarks.faults` runs it at length."""

import io
import os
import random
import re
import resource
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import numpy as np
import pandas as pd
import psutil

from seepage import Client, JobRequest, SeepageError, export_model
from seepage.connection import ServiceError
from seepage.history import verify
from seepage.schemas.access import Event
from store import keys
from store.database import Store
from store.settings import Settings
from tests.support.deployments import Compose
from tests.support.diffusion import Memoriser, export_denoiser, pictures
from tests.support.samples import digits, mlp, train

LEASE_SECONDS = 4
FAULTS = (
    "kill_runner",
    "kill_worker",
    "kill_api",
    "restart_postgres",
    "flush_redis",
    "restart_redis",
    "freeze_worker",
    "fill_store",
)
WORKERS = ("first worker", "second worker")


class Cluster(ExitStack):
    def __init__(self, folder, seed):
        super().__init__()
        self.compose, self.random, self.parts = Compose(folder), random.Random(seed), {}

    def __enter__(self):
        compose, settings = self.compose, {"SEEPAGE_LEASE_SECONDS": str(LEASE_SECONDS), "OMP_NUM_THREADS": "1"}
        self.starters = {
            "postgres": self.enter_context(compose.postgres()),
            "redis": compose.start_redis,
            "api": lambda: compose.start("api", **settings),
            **dict.fromkeys(WORKERS, lambda: compose.start_worker(**settings)),
        }
        for name in self.starters:
            self.start(name)
        return self

    def start(self, name):
        self.parts[name] = self.enter_context(self.starters[name]())

    def restart(self, name, ending=signal.SIGKILL):
        self.parts[name].send_signal(ending)
        self.parts[name].wait()
        self.start(name)

    def project(self, name):
        database = self.compose.services["api"]["environment"]["SEEPAGE_DATABASE_URL"]
        store = Store(Settings(data_dir=self.compose.folder / "data", database_url=database))
        with store.write() as session:
            key = keys.create_key(session, keys.acting_in(session, name, "faults"), "faults", "admin")
        store.close()
        return Client(f"http://127.0.0.1:{self.compose.ports['api']}", key.secret)

    def family(self, *names):
        parents = [psutil.Process(self.parts[name].pid) for name in names]
        return [*parents, *(child for parent in parents for child in parent.children(recursive=True))]

    def kill_runner(self):
        """A worker's descendants are its zygote, the keepers and then the runners."""
        for _ in range(200):
            with suppress(psutil.Error):
                workers = [self.parts[name].pid for name in WORKERS]
                runners = [it for it in self.family(*WORKERS) if {up.pid for up in it.parents()[2:]} & set(workers)]
                if runners:
                    return self.random.choice(runners).kill()
            time.sleep(0.02)
        return None

    def kill_worker(self):
        self.restart(self.random.choice(WORKERS))

    def kill_api(self):
        self.restart("api")

    def restart_postgres(self):
        """With no checkpoint, so that it must recover."""
        self.restart("postgres", signal.SIGQUIT)

    def flush_redis(self):
        subprocess.run([*self.compose.redis_cli, "flushall"], check=True, capture_output=True)

    def restart_redis(self):
        self.restart("redis")

    def freeze_worker(self):
        pid = self.parts[self.random.choice(WORKERS)].pid
        os.kill(pid, signal.SIGSTOP)
        time.sleep(LEASE_SECONDS + 2)
        os.kill(pid, signal.SIGCONT)

    def fill_store(self):
        """No file can grow, as on a full disk. Unlike a small file system, this needs no privileges."""
        for most, seconds in ((0, 2), (resource.RLIM_INFINITY, 0.1), (resource.RLIM_INFINITY, 0)):
            for process in self.family("api", *WORKERS):
                with suppress(psutil.Error):
                    process.rlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
            time.sleep(seconds)


def write_inputs(folder):
    x, y = digits()
    np.savez(folder / "train.npz", x=x[:700], y=y[:700])
    np.savez(folder / "holdout.npz", x=x[700:], y=y[700:])
    np.savez(folder / "drawn.npz", x=pictures(100, 1))
    np.savez(folder / "unseen.npz", x=pictures(100, 2))
    export_model(train(mlp(), x[:700], y[:700]), folder / "classifier.pt2", x)
    export_denoiser(Memoriser(pictures(100, 1), 0.1), folder / "drawer.pt2")


def register(client, folder):
    for file in folder.glob("*.npz"):
        client.register_dataset(file, file.stem)
    for file in folder.glob("*.pt2"):
        client.register_model(file, file.stem)
    return client


def request(number):
    """Two in five are of shards."""
    if number % 5 == 0:
        attacks = [{"name": "generate-filter", "options": {"candidates": 512, "steps": 50}}]
        return JobRequest(model="drawer", members="drawn", non_members="unseen", attacks=attacks, seed=number)
    plain = {"model": "classifier", "members": "train", "non_members": "holdout", "seed": number, "max_records": 200}
    if number % 5 == 1:
        recipe = {"learning_rate": 0.01, "optimizer": "adam", "epochs": 20, "batch_size": 64}
        return JobRequest(**plain, recipe=recipe, attacks=[{"name": "lira", "options": {"references": 4}}])
    return JobRequest(**plain, attacks=[{"name": "loss"}, {"name": "gradient-norm"}])


def persistently(call, *arguments):
    """As a pipeline would, through an outage. A refusal or a 500 is a fault of the service."""
    for _ in range(20):
        try:
            return call(*arguments)
        except SeepageError as error:
            if isinstance(error, ServiceError) and error.problem.status != 503:
                raise
    raise AssertionError("the service did not come back")


def scores(client, number):
    job = persistently(client.wait, persistently(client.submit, request(number), f"job-{number}").id)
    assert job.status == "succeeded", job.error
    return pd.read_csv(io.StringIO(persistently(client.request, "GET", f"/jobs/{job.id}/records").text))


def run_faults(folder, *, kinds, projects, faults, seed=0):
    """Each project submits the same `kinds` of job, and has its own cache. The jobs are spread over the faults."""
    write_inputs(folder)
    with Cluster(folder, seed) as cluster, ThreadPoolExecutor(6) as pool:
        calm, *clients = (register(cluster.project(f"team-{number}"), folder) for number in range(projects + 1))
        expected = list(pool.map(scores, [calm] * kinds, range(kinds)))
        allowed = threading.Semaphore(0)

        def check(client, number):
            allowed.acquire()
            pd.testing.assert_frame_equal(scores(client, number), expected[number], atol=1e-5)

        checks = [pool.submit(check, client, number) for client in clients for number in range(kinds)]
        order = [fault for _ in range(faults) for fault in cluster.random.sample(FAULTS, len(FAULTS))][:faults]
        try:
            for number, fault in enumerate(order):
                # The faults must not run ahead of the jobs.
                wait(checks[: max(number - 2, 0) * len(checks) // faults])
                allowed.release(len(checks) * (number + 1) // faults - len(checks) * number // faults)
                time.sleep(cluster.random.uniform(0.1, 0.6))
                getattr(cluster, fault)()
        finally:
            allowed.release(len(checks))
        for done in checks:
            done.result()
        return Counter(order) + _check_histories(clients, kinds) + _check_shards((folder / "serve.log").read_text())


def _check_histories(clients, kinds):
    found = Counter()
    for client in clients:
        events = [Event(**event) for event in client.items("/events", limit=500)]
        verify(events)
        for action in ("job.submitted", "job.succeeded"):
            assert sorted(Counter(it.subject for it in events if it.action == action).values()) == [1] * kinds
        found += Counter(event.action for event in events if event.action.startswith("job."))
    assert not {"job.failed", "job.cancelled"} & found.keys()
    return found


def _check_shards(log):
    stored, found = set(), Counter()
    for line in log.splitlines():
        if (event := re.search(r'event="(shard \w+)"', line)) and (names := re.findall(r" (?:job|shard)=(\w+)", line)):
            shard = frozenset(names)
            assert not (event[1] == "shard begun" and shard in stored), "a finished shard was done again"
            stored |= {shard} if event[1] == "shard stored" else set()
            found[event[1]] += 1
    return found
