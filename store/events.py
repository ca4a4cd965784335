"""The history of who did what. It outlives deletions, so it never holds a record, a label or a secret."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from seepage.history import chained
from store.tables import EventRow, now

# Any fixed number: a project's advisory lock is this plus its id.
CHAIN_LOCKS = 0x5EE9 << 40


@dataclass(frozen=True)
class Actor:
    project_id: int
    name: str


def record(session: Session, actor: Actor, action: str, subject: str, **details: Any) -> None:
    """Add an event to the transaction that makes the change."""
    row = EventRow(project_id=actor.project_id, actor=actor.name, action=action, subject=subject, details=details)
    session.info.setdefault("events", []).append(row)


def write_events(session: Session) -> None:
    """Chain the transaction's events to their project's last. This lock is taken last, so it cannot deadlock."""
    for row in sorted(session.info.pop("events", []), key=lambda row: row.project_id):
        session.flush()
        if session.get_bind().dialect.name == "postgresql":
            session.execute(select(func.pg_advisory_xact_lock(CHAIN_LOCKS + row.project_id)))
        last = select(EventRow.hash).where(EventRow.project_id == row.project_id).order_by(EventRow.id.desc())
        row.at = now()
        row.hash = chained(session.scalar(last.limit(1)) or "", row)
        session.add(row)
