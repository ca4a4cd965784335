"""The history of who did what. It outlives deletions, so it never holds a record, a label or a secret."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from store.tables import EventRow


@dataclass(frozen=True)
class Actor:
    project_id: int
    name: str


def record(session: Session, actor: Actor, action: str, subject: str, **details: Any) -> None:
    """Add an event to the transaction that makes the change."""
    session.add(
        EventRow(project_id=actor.project_id, actor=actor.name, action=action, subject=subject, details=details)
    )
