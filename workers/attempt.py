"""One attempt at a job: run it, and store its result or its failure."""

from contextlib import suppress

import structlog
from sqlalchemy.exc import SQLAlchemyError

from seepage.errors import InputError, SeepageError
from seepage.schemas.models import ModelSpec
from store import leases
from store.blobs import Staged
from store.database import lock_project
from store.jobs import EXTRACTED, RECORDS
from store.leases import Lease, LeaseLostError
from store.models import add_version
from workers.runner.protocol import EXTRACTED_FILE, RECORDS_FILE, SNAPSHOT_FILE, Audited
from workers.supervision import Finished, HandBackError, Post, Supervision
from workers.traces import trace_of

log = structlog.get_logger()


class Attempt:
    def __init__(self, post: Post, lease: Lease) -> None:
        self._post, self._store, self._lease = post, post.store, lease

    def run(self) -> None:
        """Leave the job ended or queued again. If the database is out of reach, the lease runs out instead."""
        with suppress(LeaseLostError):
            try:
                with Supervision(self._post, self._lease, helping=False).run() as finished:
                    self._finish(finished)
            except LeaseLostError:
                raise
            except Exception as error:
                self._record_failure(error)

    def _record_failure(self, error: Exception) -> None:
        actor = self._lease.actor
        with self._store.write() as session:
            row = self._lease.hold(session)
            if isinstance(error, HandBackError):
                leases.requeue(session, actor, row)
            elif isinstance(error, InputError):
                leases.fail(session, actor, row, str(error))
            elif isinstance(error, OSError | SQLAlchemyError):
                log.warning("attempt lost", trace=trace_of(error))
                cause = "The database or the storage was unavailable or full."
                leases.retry_after_loss(session, actor, row, cause, pause=True)
            else:
                log.warning("attempt failed", trace=trace_of(error))
                text = str(error) if isinstance(error, SeepageError) else f"The worker broke: {trace_of(error)}."
                leases.retry_or_fail(session, self._store.settings, actor, row, text)

    def _finish(self, finished: Finished) -> None:
        request, audited, folder = finished.task.request, Audited.model_validate(finished.result), finished.folder
        blobs, lease = self._store.blobs, self._lease

        def staged(name: str) -> Staged:
            return self._store.stage(lease.actor.project_id, Staged.of(folder / name))

        files = {RECORDS: staged(RECORDS_FILE)}
        if (folder / EXTRACTED_FILE).exists():
            files[EXTRACTED] = staged(EXTRACTED_FILE)
        snapshot = staged(SNAPSHOT_FILE) if request.snapshot else None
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
            leases.succeed(session, blobs, lease, audited.report, files)
