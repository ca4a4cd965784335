"""Jobs as their users see them: made, shown and cancelled. `store.leases` is the workers' side."""

import hashlib
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, bindparam, delete, select
from sqlalchemy.orm import Session

from seepage.errors import Fault, InputError
from seepage.schemas.jobs import Job, JobRequest, JobStatus, Plan
from store.callbacks import announce
from store.errors import ConflictError, GoneError, NotFoundError, TooManyError
from store.events import Actor, record
from store.inputs import JobInputs
from store.keys import Caller
from store.tables import ArtifactRow, JobInputRow, JobRow, JournalRow, ShardRow, now

ACTIVE = ("queued", "running")
RECORDS, EXTRACTED = "records", "extracted"
_SHOWN = sorted(Job.model_fields.keys() - {"id", "attempts"})
_POLL = select(*JobRow.__table__.c["public_id", "attempt", *_SHOWN]).where(
    JobRow.__table__.c.project_id == bindparam("project"), JobRow.__table__.c.public_id == bindparam("job")
)


def _digest(request: JobRequest) -> str:
    return hashlib.sha256(request.model_dump_json().encode()).hexdigest()


def replayed_job(session: Session, caller: Caller, idempotency_key: str | None, request: JobRequest) -> JobRow | None:
    """The job that this caller already made under this key."""
    if idempotency_key is None:
        return None
    row = session.scalar(
        select(JobRow).where(JobRow.key_id == caller.key_id, JobRow.idempotency_key == idempotency_key)
    )
    if row is not None and row.request_digest != _digest(request):
        raise InputError(Fault("Idempotency-Key", "It was used for a different request. Use a new key for each job."))
    return row


def require_room(session: Session, project_id: int, most: int) -> None:
    waiting = select(JobRow.id).where(JobRow.project_id == project_id, JobRow.status == "queued")
    if session.scalar(waiting.offset(most - 1).limit(1)) is not None:
        raise TooManyError(f"The project has {most:,} jobs waiting. Try later, or raise SEEPAGE_MAX_QUEUED_JOBS.")


def create_job(
    session: Session,
    caller: Caller,
    asked: JobRequest,
    inputs: JobInputs,
    plan: Plan,
    *,
    idempotency_key: str | None,
    wants_gpu: bool,
) -> JobRow:
    row = JobRow(
        project_id=caller.project_id,
        key_id=caller.key_id,
        idempotency_key=idempotency_key,
        request_digest=_digest(asked),
        request=inputs.request.model_dump(mode="json"),
        plan=plan.model_dump(mode="json"),
        wants_gpu=wants_gpu,
        model_name=inputs.versions[-1].model.name,
        model_ref=inputs.request.model,
    )
    session.add(row)
    session.flush()
    aids = [inputs.base, inputs.embedding, *(version for version, _ in inputs.references)]
    versions = [*inputs.versions, *filter(None, aids)]
    datasets = [*(named.row for named in inputs.sets), *(members for _, members in inputs.references)]
    datasets += filter(None, [inputs.earlier])
    session.add_all(JobInputRow(job_id=row.id, version_id=version.id) for version in versions)
    session.add_all(JobInputRow(job_id=row.id, dataset_id=dataset.id) for dataset in datasets)
    record(session, caller, "job.submitted", f"jobs/{row.public_id}", request=row.request)
    return row


def show_job(row: Any) -> Job:
    return Job(id=row.public_id, attempts=row.attempt, **{field: getattr(row, field) for field in _SHOWN})


def poll_job(connection: Connection, project_id: int, public_id: str) -> Job:
    """`show_job` of `find_job`, with no ORM object: it is what clients ask most."""
    if (row := connection.execute(_POLL, {"project": project_id, "job": public_id}).first()) is None:
        raise _no_job(public_id)
    return show_job(row)


def _no_job(public_id: str) -> NotFoundError:
    return NotFoundError(f"There is no job '{public_id}'. List them at /v1/jobs.")


def jobs_of(project_id: int, status: str | None, verdict: str | None, model: str | None) -> Select[JobRow]:
    """`model` is a name, or `name:version`."""
    filters = {"status": status, "verdict": verdict, "model_ref" if ":" in (model or "") else "model_name": model}
    return select(JobRow).filter_by(project_id=project_id, **{name: value for name, value in filters.items() if value})


def latest_audits(session: Session, project_id: int, refs: Sequence[str]) -> dict[str, Job]:
    """For each model version, the last job that gave it a verdict."""
    judged = [jobs_of(project_id, "succeeded", None, ref).with_only_columns(JobRow.id) for ref in refs]
    last = [query.order_by(JobRow.id.desc()).limit(1).scalar_subquery() for query in judged]
    return {row.model_ref: show_job(row) for row in session.scalars(select(JobRow).where(JobRow.id.in_(last)))}


def find_job(session: Session, project_id: int, public_id: str, *, lock: bool = False) -> JobRow:
    job = select(JobRow).where(JobRow.project_id == project_id, JobRow.public_id == public_id)
    if (row := session.scalar(job.with_for_update() if lock else job)) is None:
        raise _no_job(public_id)
    return row


def find_finished(session: Session, project_id: int, public_id: str) -> JobRow:
    """A job that has a result."""
    row = find_job(session, project_id, public_id)
    if row.purged_at is not None:
        raise GoneError("The result was removed, with one of the job's inputs or for its age. Its events remain.")
    if row.status in ACTIVE:
        raise ConflictError(f"The job is {row.status}. Wait for it with /v1/jobs/{public_id}?wait=60.")
    if row.status != "succeeded":
        raise ConflictError(f"The job has no result: its status is {row.status}. {row.error or 'Submit it again.'}")
    return row


def artifact_blob(session: Session, row: JobRow, name: str) -> str:
    if (artifact := session.get(ArtifactRow, (row.id, name))) is None:
        raise NotFoundError("The job extracted no image.")
    return artifact.sha256


def end_job(session: Session, actor: Actor, row: JobRow, status: JobStatus, **details: Any) -> None:
    """The row must be locked. A worker that still runs the job stops at its next heartbeat."""
    row.status, row.finished_at, row.lease_until = status, now(), None
    row.seconds = (now() - row.started_at).total_seconds() if row.started_at else None
    session.execute(delete(JournalRow).where(JournalRow.job_id == row.id))
    session.execute(delete(ShardRow).where(ShardRow.job_id == row.id))
    record(session, actor, f"job.{status}", f"jobs/{row.public_id}", **details)
    announce(session, row)


def cancel_job(session: Session, actor: Actor, public_id: str) -> JobRow:
    row = find_job(session, actor.project_id, public_id, lock=True)
    if row.status in ACTIVE:
        end_job(session, actor, row, "cancelled")
    elif row.status != "cancelled":
        raise ConflictError(f"The job has already {row.status}, so there is nothing to cancel.")
    return row
