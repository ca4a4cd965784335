"""Callbacks, and the outbox of deliveries that they are owed."""

import base64
import random
import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from seepage.schemas.hooks import Callback, CallbackRequest, SavedCallback
from store.credentials import decrypt, encrypt
from store.database import lock_project
from store.errors import NotFoundError
from store.events import Actor, record
from store.settings import Settings
from store.tables import CallbackRow, JobRow, OutboxRow, now

# The pause after each failed delivery. Together they last about three days.
PAUSES = (1, 5, 30, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400)
# A delivery that is not settled in this time was lost with its sender.
SENDING_SECONDS = 60


class Receiver(BaseModel):
    url: str
    secret: str


@dataclass(frozen=True)
class Delivery:
    row_id: int
    id: str
    body: dict[str, Any]
    sealed: str


def report_url(service_url: str, job: str) -> str:
    return f"{service_url}/ui/jobs/{job}"


def show_callback(row: CallbackRow) -> Callback:
    return Callback.model_validate(row, from_attributes=True)


def find_callback(session: Session, project_id: int, name: str) -> CallbackRow:
    if (row := session.scalar(select(CallbackRow).filter_by(project_id=project_id, name=name))) is None:
        raise NotFoundError(f"There is no callback '{name}'. See the names at /v1/callbacks.")
    return row


def put_callback(
    session: Session, settings: Settings, actor: Actor, name: str, asked: CallbackRequest, service_url: str
) -> SavedCallback:
    lock_project(session, actor.project_id)
    row = session.scalar(select(CallbackRow).filter_by(project_id=actor.project_id, name=name))
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    secret = Receiver.model_validate_json(decrypt(settings, row.sealed)).secret if row else secret
    row = row or CallbackRow(project_id=actor.project_id, name=name)
    row.sealed = encrypt(settings, Receiver(url=str(asked.url), secret=secret).model_dump_json())
    row.host, row.model, row.service_url = str(asked.url.host), asked.model, service_url
    row.active, row.error = True, None
    session.add(row)
    record(session, actor, "callback.saved", f"callbacks/{name}", host=row.host)
    session.flush()
    return SavedCallback(**dict(show_callback(row)), secret=secret)


def delete_callback(session: Session, actor: Actor, name: str) -> None:
    lock_project(session, actor.project_id)
    row = find_callback(session, actor.project_id, name)
    session.refresh(row, with_for_update=True)
    session.execute(delete(OutboxRow).where(OutboxRow.callback_id == row.id))
    session.delete(row)
    record(session, actor, "callback.deleted", f"callbacks/{name}")


def announce(session: Session, job: JobRow) -> None:
    """Owe each of the project's callbacks the news that this job has ended."""
    listening = select(CallbackRow).filter_by(project_id=job.project_id, active=True)
    for callback in session.scalars(listening.with_for_update(read=True, key_share=True)).all():
        if callback.model in (None, job.model_name):
            data: dict[str, Any] = {
                "job": job.public_id,
                "model": job.model_ref,
                "status": job.status,
                "verdict": job.verdict,
            }
            data |= {"figures": job.figures, "report": report_url(callback.service_url, job.public_id)}
            kind = "completed" if job.status == "succeeded" else job.status
            body = {"type": f"audit.{kind}", "timestamp": now().isoformat(), "data": data}
            session.add(OutboxRow(callback_id=callback.id, body=body))


def take_due(session: Session, most: int) -> list[Delivery]:
    due = select(OutboxRow).where(OutboxRow.due_at <= now()).order_by(OutboxRow.due_at).limit(most)
    rows = session.scalars(due.with_for_update(skip_locked=True)).all()
    for row in rows:
        row.attempts, row.due_at = row.attempts + 1, now() + timedelta(seconds=SENDING_SECONDS)
    return [
        Delivery(row.id, f"msg_{row.public_id}", row.body, session.get_one(CallbackRow, row.callback_id).sealed)
        for row in rows
    ]


def settle(session: Session, delivery: Delivery, error: str | None, *, gone: bool = False) -> None:
    if (row := session.get(OutboxRow, delivery.row_id)) is None:
        return
    callback = session.get_one(CallbackRow, row.callback_id)
    callback.error, callback.active = error, callback.active and not gone
    session.flush()
    if error and callback.active and row.attempts <= len(PAUSES):
        row.due_at = now() + timedelta(seconds=PAUSES[row.attempts - 1] * random.uniform(0.8, 1.2))
        return
    if error:
        actor, job = Actor(callback.project_id, "outbox"), row.body["data"]["job"]
        record(session, actor, "callback.abandoned", f"callbacks/{callback.name}", job=job)
    session.delete(row)
