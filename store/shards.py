"""Who does which shard of a running job. Every write locks the job first, so two claims never cross."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from store.leases import Lease
from store.settings import Settings
from store.tables import JobRow, ShardRow, now


def offer(session: Session, lease: Lease, names: Sequence[str], queue: str) -> None:
    """These replace whatever the job offered before."""
    lease.hold(session)
    known = set(offered(session, lease))
    session.execute(delete(ShardRow).where(ShardRow.job_id == lease.job_id, ShardRow.name.in_(known - set(names))))
    session.add_all(ShardRow(job_id=lease.job_id, name=name, queue=queue) for name in set(names) - known)


def offered(session: Session, lease: Lease) -> list[str]:
    return list(session.scalars(select(ShardRow.name).where(ShardRow.job_id == lease.job_id)))


def claim(
    session: Session, settings: Settings, lease: Lease, name: str, holder: str
) -> Literal["yours", "taken", "done"]:
    lease.hold(session)
    if (row := session.get(ShardRow, (lease.job_id, name))) is None:
        return "done"
    if row.holder is not None and row.lease_until > now():
        return "taken"
    row.holder, row.lease_until = holder, now() + timedelta(seconds=settings.lease_seconds)
    return "yours"


def extend(session: Session, lease: Lease, holder: str, seconds: float) -> None:
    """Keep a holder's shards for this long. With 0, give them up."""
    lease.hold(session)
    held = update(ShardRow).where(ShardRow.job_id == lease.job_id, ShardRow.holder == holder)
    session.execute(held.values(lease_until=now() + timedelta(seconds=seconds)))


def wanting_help(session: Session, queue: str) -> list[str]:
    """The jobs with shards that nobody is doing, oldest first."""
    free = select(ShardRow.job_id).where(ShardRow.queue == queue, ShardRow.lease_until < now())
    return list(session.scalars(select(JobRow.public_id).where(JobRow.id.in_(free)).order_by(JobRow.id)))
