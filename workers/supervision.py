"""Supervise one runner of a job: keep its leases, answer its requests, and store the signals that it makes."""

import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy.exc import SQLAlchemyError

from seepage.schemas.jobs import JobRequest, Progress
from store import leases, shards
from store.blobs import Shelf, Staged
from store.database import Store, lock_project
from store.inputs import resolve
from store.leases import Lease, LeaseLostError
from workers.launcher import Launcher, Run
from workers.runner.protocol import JOURNAL_FILE, Audit, Message
from workers.sources import audit_task

# Also how soon a cancelled job stops, and how often its progress is saved.
HEARTBEAT_SECONDS = 0.5

log = structlog.get_logger()


class HandBackError(Exception):
    """The worker is stopping, through no fault of the job."""


@dataclass(frozen=True)
class Post:
    """What a worker has to work with."""

    store: Store
    launcher: Launcher
    device: str
    queue: str
    stopping: threading.Event


@dataclass(frozen=True)
class Finished:
    task: Audit
    result: Any
    folder: Path
    """The runner's, with the files that it wrote."""


def help_with(post: Post, lease: Lease) -> int:
    """Do a running job's free shards, and return how many. The runner that leads it does whatever is left."""
    supervision = Supervision(post, lease, helping=True)
    with suppress(LeaseLostError, HandBackError):
        try:
            with supervision.run():
                pass
        finally:
            with post.store.write() as session:
                shards.extend(session, lease, supervision.holder, 0)
    return len(supervision.claimed)


class Supervision:
    def __init__(self, post: Post, lease: Lease, *, helping: bool) -> None:
        self._post, self._store, self._lease, self._helping = post, post.store, lease, helping
        self._progress = Progress(stage="loading")
        self._lost = threading.Event()
        self._keeping: dict[str, Future[None]] = {}
        self.holder, self.claimed = secrets.token_hex(8), set[str]()

    @contextmanager
    def run(self) -> Iterator[Finished]:
        """The leases and the runner's folder last until the block ends."""
        with self._heartbeat(), self._store.blobs.scratch() as scratch:
            folder = scratch / "runner"
            folder.mkdir()
            task = self._task(folder)
            formats = [model.version.info.format for model in task.every_model]
            with self._post.launcher.start(task, folder, self._store.settings.job_seconds, formats) as run:
                # Signals are stored while the runner goes on.
                with ThreadPoolExecutor(1) as keeper:
                    result = self._supervise(run, folder, keeper)
                yield Finished(task, result, folder)

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """In a thread of its own, so that storing a large file cannot let the lease run out."""
        done, settings = threading.Event(), self._store.settings

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                try:
                    with suppress(SQLAlchemyError), self._store.write() as session:
                        shards.extend(session, self._lease, self.holder, settings.lease_seconds)
                        if not self._helping:
                            leases.heartbeat(session, settings, self._lease, self._progress)
                except LeaseLostError:
                    return self._lost.set()
            return None

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _task(self, folder: Path) -> Audit:
        shelf = Shelf(self._store.blobs, self._lease.actor.project_id, folder.parent)
        with self._store.write() as session:
            lock_project(session, self._lease.actor.project_id, shared=True)
            row = self._lease.hold(session)
            inputs = resolve(session, row.project_id, JobRequest.model_validate(row.request))
            (folder / JOURNAL_FILE).write_text("\n".join(leases.read_journal(session, self._lease)))
            wanted = shards.offered(session, self._lease) if self._helping else None
            task = audit_task(self._store.settings, shelf, row, inputs, device=self._post.device, wanted=wanted)
        shelf.fill()
        return task

    def _supervise(self, run: Run, folder: Path, keeper: Executor) -> Any:
        while True:
            if self._lost.is_set():
                raise LeaseLostError
            if self._post.stopping.is_set():
                raise HandBackError
            entries = []
            self._check_keeping()
            try:
                for message in run.receive(0.1):
                    if message.result is not None:
                        return message.result
                    if message.journal is not None:
                        entries.append(message.journal)
                    self._serve(message, run, folder, keeper)
            finally:
                # Also when the runner has just died: its next attempt must not ask for these again.
                if entries:
                    with self._store.write() as session:
                        leases.write_journal(session, self._lease, entries)

    def _serve(self, message: Message, run: Run, folder: Path, keeper: Executor) -> None:
        if message.progress is not None:
            self._progress = message.progress
        if message.fetch is not None:
            self._check_keeping(message.fetch)
            run.send(b"found" if self._fetch(message.fetch, folder) else b"absent")
        if message.keep is not None and message.keep not in self._keeping:
            self._keeping[message.keep] = keeper.submit(copy_context().run, self._keep, message.keep, folder)
        if message.offer is not None:
            with self._store.write() as session:
                shards.offer(session, self._lease, message.offer, self._post.queue)
        if message.claim is not None:
            with self._store.write() as session:
                state = shards.claim(session, self._store.settings, self._lease, message.claim, self.holder)
            if state == "yours":
                self.claimed.add(message.claim)
                log.info("shard begun", shard=message.claim[:16])
            run.send(state.encode())

    def _check_keeping(self, awaited: str | None = None) -> None:
        """Whoever waits for a shard would wait for ever if storing it failed quietly."""
        for key in [key for key, keeping in self._keeping.items() if keeping.done() or key == awaited]:
            self._keeping.pop(key).result()

    def _fetch(self, key: str, folder: Path) -> bool:
        project_id = self._lease.actor.project_id
        with self._store.read() as session:
            sha256 = leases.find_published(session, project_id, key)
        if sha256 is None:
            return False
        try:
            # Copied outside the runner's folder and then moved in, so that it cannot redirect the write.
            self._store.blobs.copy(project_id, sha256, folder.parent / key)
        except FileNotFoundError:
            return False
        (folder.parent / key).replace(folder / f"{key}.npy")
        return True

    def _keep(self, key: str, folder: Path) -> None:
        staged = self._store.stage(self._lease.actor.project_id, Staged.of(folder / key))
        with self._store.write() as session:
            leases.publish(session, self._store.blobs, self._lease, key, staged)
        if key in self.claimed:
            log.info("shard stored", shard=key[:16])
