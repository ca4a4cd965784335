"""API keys, and the projects that they open."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Any, get_args

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Session

from seepage.schemas.access import Key, NewKey, Role
from store.database import lock_project
from store.errors import NotFoundError
from store.events import Actor, record
from store.tables import KeyRow, ProjectRow, now

DEFAULT_PROJECT = "default"
FIRST_START = "first start"
# Every request runs this, so it is built once and makes no ORM object.
_LIVE = select(KeyRow.__table__).where(KeyRow.revoked_at.is_(None))
_BY_DIGEST = _LIVE.where(KeyRow.digest == bindparam("digest"))


@dataclass(frozen=True)
class Caller(Actor):
    key_id: int
    role: str

    def may(self, needed: Role) -> bool:
        return get_args(Role).index(self.role) >= get_args(Role).index(needed)


def _digest(secret: str) -> str:
    # Keys are long and random, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def show_key(row: KeyRow) -> Key:
    return Key(id=row.public_id, name=row.name, role=row.role, created_at=row.created_at, revoked_at=row.revoked_at)


def authenticate(session: Session | Connection, secret: str) -> Caller | None:
    return _caller(session.execute(_BY_DIGEST, {"digest": _digest(secret)}).first())


def holder_of(session: Session | Connection, key_id: int) -> Caller | None:
    return _caller(session.execute(_LIVE.where(KeyRow.id == key_id)).first())


def _caller(row: Any) -> Caller | None:
    return None if row is None else Caller(row.project_id, f"{row.name} ({row.public_id})", row.id, row.role)


def create_key(session: Session, actor: Actor, name: str, role: Role, secret: str | None = None) -> NewKey:
    secret = secret or f"seepage_{secrets.token_urlsafe(32)}"
    row = KeyRow(project_id=actor.project_id, name=name, role=role, digest=_digest(secret), created_by=actor.name)
    session.add(row)
    session.flush()
    record(session, actor, "key.created", f"keys/{row.public_id}", name=name, role=role)
    return NewKey(**dict(show_key(row)), secret=secret)


def revoke_key(session: Session, actor: Actor, public_id: str) -> None:
    key = select(KeyRow).where(KeyRow.project_id == actor.project_id, KeyRow.public_id == public_id)
    row = session.scalar(key.with_for_update())
    if row is None:
        raise NotFoundError(f"There is no key '{public_id}'. List them at /v1/keys.")
    if row.revoked_at is None:
        row.revoked_at = now()
        record(session, actor, "key.revoked", f"keys/{public_id}", name=row.name)


def acting_in(session: Session, project: str, name: str) -> Actor:
    """An actor in the project of this name, which is made if it is new."""
    row = session.scalar(select(ProjectRow).where(ProjectRow.name == project))
    if row is None:
        session.add(row := ProjectRow(name=project))
        session.flush()
        record(session, Actor(row.id, name), "project.created", f"projects/{project}")
    return Actor(row.id, name)


def create_first_key(session: Session, secret: str | None) -> NewKey | None:
    """The admin key of the default project, unless an earlier start made it."""
    actor = acting_in(session, DEFAULT_PROJECT, FIRST_START)
    lock_project(session, actor.project_id)
    if session.scalar(select(KeyRow.id).where(KeyRow.created_by == FIRST_START)) is not None:
        return None
    return create_key(session, actor, "admin", "admin", secret)
