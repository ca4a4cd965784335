"""A worker: a Celery consumer and a sweeper, in threads of the API's process or of its own."""

import itertools
import secrets
import socket
import threading
from collections.abc import Callable
from typing import Any, Self

import structlog
from celery import Celery
from structlog.contextvars import bound_contextvars

from store import leases, presence, shards
from store.database import Store
from store.retention import tidy
from workers.attempt import Attempt
from workers.broker import HELP_JOB, RUN_JOB, send_job
from workers.device import choose_device
from workers.launcher import Launcher
from workers.runner.protocol import Abilities, Describe
from workers.supervision import Post, help_with
from workers.surviving import surviving

SWEEP_SECONDS = 1
# Unused blobs are collected this often, and once in so many times all that is past its age.
COLLECT_SECONDS, TIDY_ROUNDS = 5, 720

log = structlog.get_logger()


class Worker:
    def __init__(self, store: Store, launcher: Launcher, app: Celery) -> None:
        self._store, self._launcher, self._app = store, launcher, app
        self._name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._stopping = threading.Event()
        self._busy = 0
        self._changed = threading.Condition()

    def __enter__(self) -> Self:
        with self._store.blobs.scratch() as scratch:
            abilities = Abilities.model_validate(self._launcher.ask(Describe(), scratch))
        self._protections = abilities.protections
        self._device, self._queue = choose_device(self._store.settings, has_cuda=abilities.cuda)

        self._post = Post(self._store, self._launcher, self._device, self._queue, self._stopping)

        def run_job(job: str) -> None:
            self._in_slot(self._attempt, job)
            # Celery takes up to a second to hand over its next message, which is longer than many jobs take.
            with surviving("no next job"):
                while (following := self._next_job()) and following != job:
                    self._in_slot(self._attempt, job := following)

        def help_job(job: str) -> None:
            self._in_slot(self._help, job)

        self._app.task(run_job, name=RUN_JOB, shared=False)
        self._app.task(help_job, name=HELP_JOB, shared=False)
        # The pool's threads look the task up in Celery's default app.
        self._app.set_default()
        # Threads suffice, since the work itself happens in runners.
        controller: Any = self._app.WorkController(
            hostname=f"seepage@{self._name}",
            pool_cls="threads",
            concurrency=self._store.settings.concurrency,
            queues=[self._queue],
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        self._sweep()
        self._consumer = threading.Thread(target=controller.start, daemon=True)
        self._sweeper = threading.Thread(target=self._sweep_forever, daemon=True)
        self._consumer.start()
        self._sweeper.start()
        threading.Thread(target=self._tidy_forever, daemon=True).start()
        log.info("worker ready", worker=self._name, device=self._device, queue=self._queue, **self._protections)
        return self

    @property
    def alive(self) -> bool:
        return self._consumer.is_alive()

    def __exit__(self, *_: object) -> None:
        """Hand running jobs back to the queue."""
        with self._changed:
            self._stopping.set()
            self._changed.wait_for(lambda: self._busy == 0, timeout=20)
        self._sweeper.join()
        with surviving("withdrawal failed"), self._store.write() as session:
            presence.withdraw(session, self._name)

    def _next_job(self) -> str | None:
        if self._stopping.is_set() or self._busy >= self._store.settings.concurrency:
            return None
        with self._store.read() as session:
            return presence.next_job(session, self._store.settings, self._queue)

    def _attempt(self, job: str) -> None:
        with self._store.write() as session:
            lease = leases.claim(session, self._store.settings, job, self._name)
        if lease is not None:
            log.info("attempt started", attempt=lease.attempt)
            Attempt(self._post, lease).run()
            log.info("attempt ended", attempt=lease.attempt)

    def _help(self, job: str) -> None:
        with self._store.read() as session:
            lease = leases.join(session, job, self._name) if job in shards.wanting_help(session, self._queue) else None
        if lease is not None:
            log.info("helped", worker=self._name, shards=help_with(self._post, lease))

    def _in_slot(self, work: Callable[[str], None], job: str) -> None:
        with self._changed:
            if self._stopping.is_set():
                return
            self._busy += 1
        try:
            with bound_contextvars(job=job), surviving("attempt abandoned"):
                work(job)
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    def _sweep_forever(self) -> None:
        while not self._stopping.wait(SWEEP_SECONDS) and self.alive:
            with surviving("sweep failed"):
                self._sweep()

    def _tidy_forever(self) -> None:
        """Apart from the sweeper, since a long deletion must not delay it."""
        for round_ in itertools.count():
            if self._stopping.wait(COLLECT_SECONDS):
                return
            with surviving("tidying failed"):
                self._store.collect_blobs() if round_ % TIDY_ROUNDS else tidy(self._store)

    def _sweep(self) -> None:
        """Only a worker with a free slot sends jobs again, so a long backlog is not sent over and over.

        A full worker lends a spare slot to a project that has nothing running. Nothing is interrupted for it.
        """
        store, settings = self._store, self._store.settings
        with store.write() as session:
            presence.announce(session, self._name, self._queue, self._protections)
            leases.reclaim_expired(session)
            free = max(settings.concurrency - self._busy, 0)
            overdue = presence.take_overdue(session, settings, self._queue, free)
            # A busy worker's cores are already shared out among its own job's shards.
            wanting = [] if overdue or self._busy else shards.wanting_help(session, self._queue)[:1]
            crowded = settings.concurrency <= self._busy < settings.concurrency + settings.spare_slots
            starved = presence.next_job(session, settings, self._queue, starved=True) if crowded else None
        if starved:
            threading.Thread(target=self._in_slot, args=[self._attempt, starved], daemon=True).start()
        for job in overdue:
            send_job(self._app, job, self._queue)
        for job in wanting:
            send_job(self._app, job, self._queue, HELP_JOB)
        store.blobs.sweep_scratch()
        if settings.heartbeat_file is not None:
            settings.heartbeat_file.touch()
