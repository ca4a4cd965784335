"""Hooks, and the versions that they have heard of."""

import secrets
from collections.abc import Collection
from datetime import timedelta

from pydantic import BaseModel
from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from seepage.schemas.hooks import Hook, HookRequest, HookSettings, Pull, SavedHook
from store import keys
from store.credentials import decrypt, encrypt
from store.database import lock_project
from store.errors import NotFoundError
from store.events import Actor, record
from store.jobs import ACTIVE
from store.settings import Settings
from store.tables import HookRow, JobRow, KeyRow, PullRow, now

LEASE = timedelta(seconds=10)


class HookSecrets(BaseModel):
    secret: str
    headers: dict[str, str]


class Listed(BaseModel):
    """A version as its registry describes it."""

    version: str
    made: int = 0
    place: str = ""
    """What the registry needs, beside the version, to find the model."""
    wanted: dict[str, str] = {}
    """Its own `members` and `non_members`."""


def show_hook(row: HookRow) -> Hook:
    url = f"{row.service_url}/v1/hooks/{row.public_id}/trigger"
    return Hook(name=row.name, settings=row.settings, trigger_url=url, error=row.error, created_at=row.created_at)


def show_pull(row: PullRow) -> Pull:
    return Pull.model_validate(row, from_attributes=True)


def secrets_of(settings: Settings, row: HookRow) -> HookSecrets:
    return HookSecrets.model_validate_json(decrypt(settings, row.sealed))


def listed(settings: Settings, row: PullRow) -> Listed:
    return Listed(version=row.version, made=row.made, place=decrypt(settings, row.sealed), wanted=row.wanted)


def find_hook(session: Session, project_id: int, name: str) -> HookRow:
    if (row := session.scalar(select(HookRow).filter_by(project_id=project_id, name=name))) is None:
        raise NotFoundError(f"There is no hook '{name}'. See the names at /v1/hooks.")
    return row


def put_hook(
    session: Session, settings: Settings, actor: Actor, name: str, asked: HookRequest, service_url: str, since: int
) -> SavedHook:
    """`since` counts only if the hook is new, or now watches another model."""
    lock_project(session, actor.project_id)
    row = session.scalar(select(HookRow).filter_by(project_id=actor.project_id, name=name).with_for_update())
    secret = asked.secret.get_secret_value() if asked.secret else row and secrets_of(settings, row).secret
    own = HookSecrets(
        secret=secret or secrets.token_urlsafe(32),
        headers={header: value.get_secret_value() for header, value in asked.headers.items()},
    )
    plain = asked.model_dump(mode="json", include=set(HookSettings.model_fields))
    if row is None:
        row = HookRow(project_id=actor.project_id, name=name, since=since)
    elif any(plain[field] != row.settings[field] for field in ("kind", "url", "source")):
        session.execute(delete(PullRow).where(PullRow.hook_id == row.id))
        row.since = since
    if row.key_id is None or keys.holder_of(session, row.key_id) is None:
        key = keys.create_key(session, actor, f"hook-{name}", "submit")
        row.key_id = session.scalars(select(KeyRow.id).where(KeyRow.public_id == key.id)).one()
    row.settings, row.sealed = plain, encrypt(settings, own.model_dump_json())
    row.service_url, row.error = service_url, None
    row.poll_at = now() + timedelta(seconds=asked.poll_seconds)
    session.add(row)
    session.flush()
    # The new settings may mend what failed.
    failed = update(PullRow).where(PullRow.hook_id == row.id, PullRow.state == "failed")
    session.execute(failed.values(state="waiting", round=PullRow.round + 1, failures=0, due_at=now()))
    record(session, actor, "hook.saved", f"hooks/{name}", kind=asked.kind, source=asked.source, alias=asked.alias)
    return SavedHook(**dict(show_hook(row)), secret=own.secret)


def delete_hook(session: Session, actor: Actor, name: str) -> None:
    lock_project(session, actor.project_id)
    session.refresh(row := find_hook(session, actor.project_id, name), with_for_update=True)
    keys.revoke_key(session, actor, session.get_one(KeyRow, row.key_id).public_id)
    session.execute(delete(PullRow).where(PullRow.hook_id == row.id))
    session.delete(row)
    record(session, actor, "hook.deleted", f"hooks/{name}")


def notice(session: Session, settings: Settings, hook: HookRow, version: Listed, state: str = "waiting") -> PullRow:
    """Take note of a version, once. If it has come to name other datasets, it is audited again."""
    session.refresh(hook, with_for_update=True)
    same = select(PullRow).filter_by(hook_id=hook.id, version=version.version, made=version.made)
    if (row := session.scalar(same.with_for_update())) is None:
        row = PullRow(hook_id=hook.id, version=version.version, made=version.made, wanted=version.wanted, state=state)
        row.sealed = encrypt(settings, version.place)
        session.add(row)
        session.flush()
    elif row.wanted != version.wanted:
        row.wanted, row.members = version.wanted, None
        if row.state != "predecessor":
            row.state, row.round, row.failures, row.due_at, row.job = "waiting", row.round + 1, 0, now(), None
    return row


def job_under(session: Session, hook: HookRow, idempotency_key: str) -> str | None:
    return session.scalar(select(JobRow.public_id).filter_by(key_id=hook.key_id, idempotency_key=idempotency_key))


def has_pulls(session: Session, hook: HookRow) -> bool:
    return session.scalar(select(PullRow.id).where(PullRow.hook_id == hook.id).limit(1)) is not None


def actionable() -> ColumnElement[bool]:
    """A pull that is to be audited, or whose audit has ended."""
    running = select(JobRow.id).where(JobRow.public_id == PullRow.job, JobRow.status.in_(ACTIVE)).exists()
    return PullRow.state.in_(("waiting", "auditing")) & (PullRow.due_at <= now()) & ~running


def take_due(session: Session, held: Collection[int], most: int) -> list[int]:
    """Keep the leases of `held`, and lease up to `most` other hooks that have work."""
    if held:
        session.execute(update(HookRow).where(HookRow.id.in_(held)).values(lease_until=now() + LEASE))
    has_work = (HookRow.poll_at <= now()) | HookRow.id.in_(select(PullRow.hook_id).where(actionable()))
    free = select(HookRow).where(has_work, HookRow.lease_until <= now()).order_by(HookRow.lease_until).limit(most)
    rows = session.scalars(free.with_for_update(skip_locked=True)).all()
    for row in rows:
        row.lease_until = now() + LEASE
    return [row.id for row in rows]


def release(session: Session, ended: Collection[int]) -> None:
    if ended:
        session.execute(update(HookRow).where(HookRow.id.in_(ended)).values(lease_until=now()))
