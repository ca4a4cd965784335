"""The database owns job state, so a lost or repeated message, or a worker that wakes late, harms nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from seepage.schemas.jobs import Progress
from seepage.schemas.reports import Report
from store.blobs import Blobs, Staged
from store.database import lock_project
from store.events import Actor, record
from store.jobs import end_job
from store.settings import Settings
from store.tables import ArtifactRow, JobRow, JournalRow, ShardRow, now

MOST_LOSSES = 10


class LeaseLostError(Exception):
    """The job was cancelled, or given to another attempt."""


@dataclass(frozen=True)
class Lease:
    job_id: int
    attempt: int
    actor: Actor

    def hold(self, session: Session) -> JobRow:
        """Lock the job for this transaction. Every write of an attempt starts here."""
        ours = select(JobRow).where(
            JobRow.id == self.job_id, JobRow.attempt == self.attempt, JobRow.status == "running"
        )
        if (row := session.scalar(ours.with_for_update())) is None:
            raise LeaseLostError
        return row


def claim(session: Session, settings: Settings, public_id: str, worker: str) -> Lease | None:
    queued = select(JobRow).where(JobRow.public_id == public_id, JobRow.status == "queued")
    if (row := session.scalar(queued.with_for_update())) is None:
        return None
    row.status, row.attempt, row.started_at = "running", row.attempt + 1, row.started_at or now()
    _extend(row, settings, Progress(stage="loading"))
    lease = Lease(row.id, row.attempt, Actor(row.project_id, f"worker {worker}"))
    record(session, lease.actor, "job.started", f"jobs/{public_id}", attempt=row.attempt)
    return lease


def join(session: Session, public_id: str, worker: str) -> Lease | None:
    """A share in a running job's attempt, under which to do its shards. It ends when the attempt does."""
    row = session.scalar(select(JobRow).where(JobRow.public_id == public_id, JobRow.status == "running"))
    return Lease(row.id, row.attempt, Actor(row.project_id, f"worker {worker}")) if row else None


def heartbeat(session: Session, settings: Settings, lease: Lease, progress: Progress) -> None:
    _extend(lease.hold(session), settings, progress)


def _extend(row: JobRow, settings: Settings, progress: Progress) -> None:
    row.lease_until, row.progress = now() + timedelta(seconds=settings.lease_seconds), progress.model_dump()


def publish(session: Session, blobs: Blobs, lease: Lease, name: str, staged: Staged) -> None:
    lock_project(session, lease.actor.project_id, shared=True)
    lease.hold(session)
    if session.get(ArtifactRow, (lease.job_id, name)) is None:
        session.add(ArtifactRow(job_id=lease.job_id, name=name, sha256=staged.sha256))
        blobs.add(session, lease.actor.project_id, staged)
    session.execute(delete(ShardRow).where(ShardRow.job_id == lease.job_id, ShardRow.name == name))


def find_published(session: Session, project_id: int, name: str) -> str | None:
    """The hash of an artifact that any job of the project made under this name."""
    named = select(ArtifactRow.sha256).join(JobRow).where(ArtifactRow.name == name, JobRow.project_id == project_id)
    return session.scalar(named.limit(1))


def write_journal(session: Session, lease: Lease, entries: list[str]) -> None:
    lease.hold(session)
    session.add_all(JournalRow(job_id=lease.job_id, entry=entry) for entry in entries)


def read_journal(session: Session, lease: Lease) -> list[str]:
    return list(
        session.scalars(select(JournalRow.entry).where(JournalRow.job_id == lease.job_id).order_by(JournalRow.id))
    )


def succeed(session: Session, blobs: Blobs, lease: Lease, report: Report, files: Mapping[str, Staged]) -> None:
    for name, staged in files.items():
        publish(session, blobs, lease, name, staged)
    row = lease.hold(session)
    row.result, row.verdict, row.error = report.model_dump(mode="json"), report.verdict, None
    row.figures = report.figures.model_dump(mode="json")
    row.progress = Progress(stage="done", fraction=1).model_dump()
    waived = {reason.code: reason.remedy for reason in report.waived}
    end_job(session, lease.actor, row, "succeeded", verdict=report.verdict, waived=waived)


def fail(session: Session, actor: Actor, row: JobRow, error: str) -> None:
    # The error may quote a record, so it stays out of the history.
    row.error = error.replace("\0", "")
    end_job(session, actor, row, "failed")


def requeue(session: Session, actor: Actor, row: JobRow) -> None:
    row.status, row.lease_until, row.progress, row.sent_at = "queued", None, {}, now()
    session.execute(delete(ShardRow).where(ShardRow.job_id == row.id))
    record(session, actor, "job.requeued", f"jobs/{row.public_id}", attempt=row.attempt)


def retry_or_fail(session: Session, settings: Settings, actor: Actor, row: JobRow, error: str) -> None:
    row.failures += 1
    if row.failures < settings.max_attempts:
        requeue(session, actor, row)
    else:
        fail(session, actor, row, f"The job was given up after {row.failures} attempts. {error}")


def retry_after_loss(session: Session, actor: Actor, row: JobRow, cause: str, *, pause: bool = False) -> None:
    """The job is seldom to blame, so it gets more tries than after a crash. With `pause`, each waits twice as long."""
    row.losses += 1
    if row.losses > MOST_LOSSES:
        fail(session, actor, row, f"The job was given up after {row.losses} lost attempts. {cause}")
        return
    requeue(session, actor, row)
    if pause:
        row.sent_at, row.progress = now() + timedelta(seconds=2**row.losses), {"stage": "waiting out an outage"}


def reclaim_expired(session: Session) -> None:
    expired = select(JobRow).where(JobRow.status == "running", JobRow.lease_until < now())
    for row in session.scalars(expired.with_for_update(skip_locked=True)).all():
        retry_after_loss(session, Actor(row.project_id, "sweeper"), row, "Its worker stopped responding.")
