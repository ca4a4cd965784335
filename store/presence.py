"""Which workers are alive, and so which queue a job should go to."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Select, delete, func, select
from sqlalchemy.orm import Session

from store.settings import Settings
from store.tables import EventRow, JobRow, WorkerRow, now

CPU_QUEUE, GPU_QUEUE = "cpu", "gpu"
# A queued job that an idle worker has not received in this time has lost its message.
DELIVERY_SECONDS = 2


def announce(session: Session, name: str, queue: str, protections: dict[str, Any]) -> None:
    session.merge(WorkerRow(name=name, queue=queue, protections=protections, seen_at=now()))


def withdraw(session: Session, name: str) -> None:
    forgotten = WorkerRow.seen_at < now() - timedelta(days=1)
    session.execute(delete(WorkerRow).where((WorkerRow.name == name) | forgotten))


def live_workers(session: Session, settings: Settings) -> list[WorkerRow]:
    recent = WorkerRow.seen_at > now() - timedelta(seconds=settings.lease_seconds)
    return list(session.scalars(select(WorkerRow).where(recent).order_by(WorkerRow.name)))


def choose_queue(session: Session, settings: Settings, *, wants_gpu: bool) -> str:
    """The queue that the job would like, unless only the other has a worker."""
    served = {worker.queue for worker in live_workers(session, settings)}
    order = (GPU_QUEUE, CPU_QUEUE) if wants_gpu else (CPU_QUEUE, GPU_QUEUE)
    return next((queue for queue in order if queue in served), CPU_QUEUE)


def _waiting(session: Session, settings: Settings, queue: str, seconds: float) -> Select[JobRow]:
    belonging = [wants for wants in (False, True) if choose_queue(session, settings, wants_gpu=wants) == queue]
    return select(JobRow).where(
        JobRow.status == "queued",
        JobRow.wants_gpu.in_(belonging),
        JobRow.sent_at < now() - timedelta(seconds=seconds),
    )


def next_job(session: Session, settings: Settings, queue: str, *, starved: bool = False) -> str | None:
    """The oldest waiting job of the project that was served longest ago. A `starved` one has nothing running."""
    waiting = _waiting(session, settings, queue, DELIVERY_SECONDS if starved else 0)
    if starved:
        waiting = waiting.where(JobRow.project_id.not_in(select(JobRow.project_id).where(JobRow.status == "running")))
    served = (
        select(EventRow.id)
        .where(EventRow.project_id == JobRow.project_id, EventRow.action == "job.started")
        .order_by(EventRow.id.desc())
        .limit(1)
    )
    oldest = select(JobRow.public_id).where(
        JobRow.id.in_(waiting.with_only_columns(func.min(JobRow.id)).group_by(JobRow.project_id).correlate(None))
    )
    return session.scalar(oldest.order_by(func.coalesce(served.scalar_subquery(), 0)).limit(1))


def take_overdue(session: Session, settings: Settings, queue: str, most: int) -> list[str]:
    """The ids of the oldest jobs that belong on `queue` and should be sent again."""
    overdue = _waiting(session, settings, queue, DELIVERY_SECONDS)
    rows = session.scalars(overdue.order_by(JobRow.id).limit(most).with_for_update(skip_locked=True)).all()
    for row in rows:
        row.sent_at = now()
    return [row.public_id for row in rows]
