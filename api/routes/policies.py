from fastapi import APIRouter
from sqlalchemy import select

from api.deps import Admin, PathName, Reader, Running
from api.paging import Paging
from seepage.schemas.base import Page
from seepage.schemas.policies import NamedPolicy, Policy
from store import policies
from store.tables import PolicyRow

router = APIRouter(prefix="/policies", tags=["policies"])


@router.put("/{name}")
def save_policy(caller: Admin, service: Running, name: PathName, policy: Policy) -> NamedPolicy:
    """Create or replace it. One named `default` applies to jobs that name none."""
    with service.store.write() as session:
        return policies.put_policy(session, caller, name, policy)


@router.get("")
def list_policies(caller: Reader, service: Running, paging: Paging) -> Page[NamedPolicy]:
    """The saved policies. The built-in one is at `/v1/policies/default` until it is replaced."""
    query = select(PolicyRow).where(PolicyRow.project_id == caller.project_id)
    return paging.fetch(service.store, query, PolicyRow.id, policies.show_policy)


@router.get("/{name}")
def get_policy(caller: Reader, service: Running, name: PathName) -> NamedPolicy:
    with service.store.read() as session:
        return policies.find_policy(session, caller.project_id, name)


@router.delete("/{name}", status_code=204)
def delete_policy(caller: Admin, service: Running, name: PathName) -> None:
    with service.store.write() as session:
        policies.delete_policy(session, caller, name)
