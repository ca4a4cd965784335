"""Delete a dataset or a model with everything derived from it. Jobs keep their status, verdict and events."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from seepage.errors import listing
from store.blobs import Blobs
from store.database import Store, lock_project
from store.datasets import find_dataset
from store.errors import ConflictError
from store.events import Actor, record
from store.jobs import ACTIVE, end_job
from store.models import find_version, versions_of
from store.tables import ArtifactRow, DatasetRow, JobInputRow, JobRow, VersionRow, now


def delete_dataset(store: Store, actor: Actor, name: str) -> None:
    with store.write() as session:
        lock_project(session, actor.project_id)
        remove_dataset(session, store.blobs, actor, find_dataset(session, actor.project_id, name))
    store.erase_deleted()


def remove_dataset(session: Session, blobs: Blobs, actor: Actor, row: DatasetRow) -> None:
    """The project must be locked."""
    record(session, actor, "dataset.deleted", f"datasets/{row.name}", sha256=row.sha256)
    uses = JobInputRow.dataset_id == row.id
    # A snapshot holds an answer for each record that its job asked about.
    snapshots = select(VersionRow).where(VersionRow.snapshot_job_id.in_(select(JobInputRow.job_id).where(uses)))
    _delete_versions(session, blobs, actor, session.scalars(snapshots).all())
    _purge_jobs(session, blobs, actor, uses)
    blobs.release(session, actor.project_id, row.sha256)
    session.delete(row)


def delete_model(store: Store, actor: Actor, name: str, number: int | None = None) -> None:
    """Delete one version, or all of them."""
    with store.write() as session:
        lock_project(session, actor.project_id)
        rows = [find_version(session, actor.project_id, name if number is None else f"{name}:{number}")]
        if number is None:
            rows = list(session.scalars(versions_of(actor.project_id, name)))
        ids = [row.id for row in rows]
        users = select(VersionRow).where(VersionRow.architecture_id.in_(ids), VersionRow.id.not_in(ids))
        if dependants := [row.ref for row in session.scalars(users)]:
            raise ConflictError(f"It is the architecture of {listing(dependants)}. Delete those first.")
        _delete_versions(session, store.blobs, actor, rows)
    store.erase_deleted()


def _delete_versions(session: Session, blobs: Blobs, actor: Actor, rows: Sequence[VersionRow]) -> None:
    # Newest first, since weights are registered after their architecture.
    for row in sorted(rows, key=lambda row: -row.id):
        record(session, actor, "model.deleted", f"models/{row.model.name}", version=row.number, sha256=row.sha256)
        _purge_jobs(session, blobs, actor, JobInputRow.version_id == row.id)
        if row.sha256 is not None:
            blobs.release(session, actor.project_id, row.sha256)
        session.delete(row)
        session.flush()


def _purge_jobs(session: Session, blobs: Blobs, actor: Actor, uses: ColumnElement[bool]) -> None:
    affected = select(JobRow).where(JobRow.id.in_(select(JobInputRow.job_id).where(uses)))
    for job in session.scalars(affected.with_for_update()).all():
        purge_job(session, blobs, actor, job)
    session.execute(delete(JobInputRow).where(uses))


def purge_job(session: Session, blobs: Blobs, actor: Actor, job: JobRow) -> None:
    if job.status in ACTIVE:
        end_job(session, actor, job, "cancelled")
    if job.purged_at is None:
        job.result, job.figures, job.error, job.purged_at = None, None, None, now()
        record(session, actor, "job.purged", f"jobs/{job.public_id}")
    drop_artifacts(session, blobs, job)


def drop_artifacts(session: Session, blobs: Blobs, job: JobRow, *which: ColumnElement[bool]) -> None:
    artifacts = delete(ArtifactRow).where(ArtifactRow.job_id == job.id, *which).returning(ArtifactRow.sha256)
    for sha256 in sorted(session.scalars(artifacts)):
        blobs.release(session, job.project_id, sha256)
