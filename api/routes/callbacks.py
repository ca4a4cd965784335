from fastapi import APIRouter
from sqlalchemy import select

from api.deps import Admin, PathName, Running, ServiceUrl
from api.paging import Paging
from seepage.errors import blaming
from seepage.schemas.base import Page
from seepage.schemas.hooks import Callback, CallbackRequest, SavedCallback
from store import callbacks
from store.tables import CallbackRow
from workers.guard import vetted_addresses

router = APIRouter(prefix="/callbacks", tags=["callbacks"])


@router.put("/{name}")
def put_callback(
    caller: Admin, service: Running, name: PathName, callback: CallbackRequest, url: ServiceUrl
) -> SavedCallback:
    """Have each job that ends announced there, in the Standard Webhooks form."""
    with blaming("url"):
        vetted_addresses(str(callback.url), service.store.settings.allowed_hosts)
    with service.store.write() as session:
        return callbacks.put_callback(session, service.store.settings, caller, name, callback, url)


@router.get("")
def list_callbacks(caller: Admin, service: Running, paging: Paging) -> Page[Callback]:
    query = select(CallbackRow).where(CallbackRow.project_id == caller.project_id)
    return paging.fetch(service.store, query, CallbackRow.id, callbacks.show_callback)


@router.delete("/{name}", status_code=204)
def delete_callback(caller: Admin, service: Running, name: PathName) -> None:
    with service.store.write() as session:
        callbacks.delete_callback(session, caller, name)
