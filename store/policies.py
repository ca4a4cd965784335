"""Named policies. A job keeps a copy of its policy, so a later change alters no verdict."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from seepage.schemas.policies import NamedPolicy, Policy
from store.database import lock_project
from store.errors import NotFoundError
from store.events import Actor, record
from store.tables import PolicyRow, now

BUILT_IN = NamedPolicy(name="default", policy=Policy())


def show_policy(row: PolicyRow) -> NamedPolicy:
    return NamedPolicy.model_validate(row, from_attributes=True)


def _named(session: Session, project_id: int, name: str) -> PolicyRow | None:
    return session.scalar(select(PolicyRow).where(PolicyRow.project_id == project_id, PolicyRow.name == name))


def find_policy(session: Session, project_id: int, name: str) -> NamedPolicy:
    if (row := _named(session, project_id, name)) is not None:
        return show_policy(row)
    if name == BUILT_IN.name:
        return BUILT_IN
    raise NotFoundError(f"There is no policy '{name}'. Create it, or see the names at /v1/policies.")


def put_policy(session: Session, actor: Actor, name: str, policy: Policy) -> NamedPolicy:
    lock_project(session, actor.project_id)
    row = _named(session, actor.project_id, name) or PolicyRow(project_id=actor.project_id, name=name)
    row.policy, row.updated_at = policy.model_dump(mode="json"), now()
    session.add(row)
    record(session, actor, "policy.saved", f"policies/{name}", policy=row.policy)
    return show_policy(row)


def delete_policy(session: Session, actor: Actor, name: str) -> None:
    lock_project(session, actor.project_id)
    if (row := _named(session, actor.project_id, name)) is None:
        raise NotFoundError(f"There is no saved policy '{name}'. See the names at /v1/policies.")
    session.delete(row)
    record(session, actor, "policy.deleted", f"policies/{name}")
