from fastapi import APIRouter
from sqlalchemy import select

from api.deps import Admin, PathName, Running
from api.paging import Paging
from seepage.schemas.access import Key, KeyRequest, NewKey
from seepage.schemas.base import Page
from store import keys
from store.tables import KeyRow

router = APIRouter(prefix="/keys", tags=["keys"])


@router.post("", status_code=201)
def create_key(caller: Admin, service: Running, request: KeyRequest) -> NewKey:
    """A key for the caller's own project."""
    with service.store.write() as session:
        return keys.create_key(session, caller, request.name, request.role)


@router.get("")
def list_keys(caller: Admin, service: Running, paging: Paging) -> Page[Key]:
    return paging.fetch(
        service.store, select(KeyRow).where(KeyRow.project_id == caller.project_id), KeyRow.id, keys.show_key
    )


@router.delete("/{id}", status_code=204)
def revoke_key(caller: Admin, service: Running, id: PathName) -> None:
    with service.store.write() as session:
        keys.revoke_key(session, caller, id)
