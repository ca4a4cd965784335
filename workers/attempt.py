"""One attempt at a job: supervise its runner, keep its lease, and store what comes back."""

import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog
from sqlalchemy.exc import OperationalError

from seepage.errors import InputError, SeepageError
from seepage.schemas.jobs import JobRequest, Progress
from seepage.schemas.models import ModelSpec
from store import leases
from store.blobs import Staged
from store.database import Store, lock_project
from store.jobs import resolve
from store.leases import Lease, LeaseLostError
from store.models import add_version, show_version
from workers.launcher import Launcher, Run
from workers.runner.protocol import (
    JOURNAL_FILE,
    RECORDS_FILE,
    SNAPSHOT_FILE,
    Audit,
    Audited,
    AuditedModel,
    AuditedSet,
    trace_of,
)
from workers.sources import data_source, model_source

# Also how soon a cancelled job stops, and how often its progress is saved.
HEARTBEAT_SECONDS = 0.5

log = structlog.get_logger()


class _HandBackError(Exception):
    """The worker is stopping, through no fault of the job."""


class Attempt:
    def __init__(self, store: Store, launcher: Launcher, lease: Lease, device: str, stopping: threading.Event) -> None:
        self._store, self._launcher, self._lease = store, launcher, lease
        self._device, self._stopping = device, stopping
        self._progress = Progress(stage="loading")
        self._lost = threading.Event()

    def run(self) -> None:
        """Leave the job ended or queued again. If the database is out of reach, the lease runs out instead."""
        with suppress(LeaseLostError):
            try:
                with self._heartbeat(), self._store.blobs.scratch() as scratch:
                    self._work(scratch)
            except LeaseLostError:
                raise
            except Exception as error:
                self._record_failure(error)

    def _record_failure(self, error: Exception) -> None:
        actor = self._lease.actor
        with self._store.write() as session:
            row = self._lease.hold(session)
            if isinstance(error, _HandBackError):
                leases.requeue(session, actor, row)
            elif isinstance(error, InputError):
                leases.fail(session, actor, row, str(error))
            else:
                log.warning("attempt failed", job=row.public_id, trace=trace_of(error))
                text = str(error) if isinstance(error, SeepageError) else f"The worker broke: {trace_of(error)}."
                leases.retry_or_fail(session, self._store.settings, actor, row, text)

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """In a thread of its own, so that storing a large file cannot let the lease run out."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                try:
                    with suppress(OperationalError), self._store.write() as session:
                        leases.heartbeat(session, self._store.settings, self._lease, self._progress)
                except LeaseLostError:
                    return self._lost.set()
            return None

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _work(self, scratch: Path) -> None:
        folder = scratch / "runner"
        folder.mkdir()
        task = self._task(folder)
        formats = [model.version.info.format for model in task.models]
        with self._launcher.start(task, folder, self._store.settings.job_seconds, formats) as run:
            # Signals are stored while the runner goes on. One that cannot be stored is only computed again.
            with ThreadPoolExecutor(1) as keeper:
                audited = self._supervise(run, folder, keeper)
            self._finish(task.request, audited, folder)

    def _task(self, folder: Path) -> Audit:
        store = self._store
        with store.write() as session:
            lock_project(session, self._lease.actor.project_id, shared=True)
            row = self._lease.hold(session)
            inputs = resolve(session, row.project_id, JobRequest.model_validate(row.request))
            (folder / JOURNAL_FILE).write_text("\n".join(leases.read_journal(session, self._lease)))
            return Audit(
                job=row.public_id,
                request=inputs.request,
                policy=inputs.policy,
                plan=row.plan,
                device=self._device,
                models=[
                    AuditedModel(version=show_version(version), source=model_source(store, version))
                    for version in inputs.versions
                ],
                sets=[AuditedSet(role=named.role, **dict(data_source(store, named.row))) for named in inputs.sets],
            )

    def _supervise(self, run: Run, folder: Path, keeper: Executor) -> Audited:
        while True:
            if self._lost.is_set():
                raise LeaseLostError
            if self._stopping.is_set():
                raise _HandBackError
            entries = []
            try:
                for message in run.receive(0.1):
                    if message.result is not None:
                        return Audited.model_validate(message.result)
                    if message.progress is not None:
                        self._progress = message.progress
                    if message.journal is not None:
                        entries.append(message.journal)
                    if message.fetch is not None:
                        run.send(b"found" if self._fetch(message.fetch, folder) else b"absent")
                    if message.keep is not None:
                        keeper.submit(self._keep, message.keep, folder)
            finally:
                # Also when the runner has just died: its next attempt must not ask for these again.
                if entries:
                    with self._store.write() as session:
                        leases.write_journal(session, self._lease, entries)

    def _fetch(self, key: str, folder: Path) -> bool:
        project_id = self._lease.actor.project_id
        with self._store.read() as session:
            sha256 = leases.find_published(session, project_id, key)
        if sha256 is None:
            return False
        try:
            # Copied outside the runner's folder and then moved in, so that it cannot redirect the write.
            shutil.copyfile(self._store.blobs.path(project_id, sha256), folder.parent / key)
        except FileNotFoundError:
            return False
        (folder.parent / key).replace(folder / f"{key}.npy")
        return True

    def _keep(self, key: str, folder: Path) -> None:
        staged = Staged.of(folder / key)
        with self._store.write() as session:
            leases.publish(session, self._store.blobs, self._lease, key, staged)

    def _finish(self, request: JobRequest, audited: Audited, folder: Path) -> None:
        blobs, lease = self._store.blobs, self._lease
        records = Staged.of(folder / RECORDS_FILE)
        snapshot = Staged.of(folder / SNAPSHOT_FILE) if request.snapshot else None
        with self._store.write() as session:
            if request.snapshot and audited.snapshot:
                lock_project(session, lease.actor.project_id)
                lease.hold(session)
                version = add_version(
                    session,
                    blobs,
                    lease.actor,
                    request.snapshot.name,
                    snapshot,
                    ModelSpec(),
                    audited.snapshot,
                    snapshot_job_id=lease.job_id,
                )
                audited.report.snapshot = version.ref
            leases.succeed(session, blobs, lease, audited.report, records)
