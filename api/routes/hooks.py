from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from api.deps import Admin, PathName, Reader, Running, ServiceUrl
from api.hooks.intake import save_hook, take_delivery
from api.paging import Paging
from seepage.schemas.base import Page
from seepage.schemas.hooks import Hook, HookRequest, Pull, Receipt, SavedHook, Trigger
from store import hooks
from store.tables import HookRow, PullRow

router = APIRouter(prefix="/hooks", tags=["hooks"])
_TRIGGER = {"requestBody": {"content": {"application/json": {"schema": Trigger.model_json_schema()}}}}


@router.put("/{name}")
def put_hook(caller: Admin, service: Running, name: PathName, hook: HookRequest, url: ServiceUrl) -> SavedHook:
    """Create or replace it. Versions that are made from now on are audited, and those that failed are tried again."""
    return save_hook(service, caller, name, hook, url)


@router.get("")
def list_hooks(caller: Reader, service: Running, paging: Paging) -> Page[Hook]:
    query = select(HookRow).where(HookRow.project_id == caller.project_id)
    return paging.fetch(service.store, query, HookRow.id, hooks.show_hook)


@router.get("/{name}")
def get_hook(caller: Reader, service: Running, name: PathName) -> Hook:
    with service.store.read() as session:
        return hooks.show_hook(hooks.find_hook(session, caller.project_id, name))


@router.get("/{name}/pulls")
def list_pulls(caller: Reader, service: Running, name: PathName, paging: Paging) -> Page[Pull]:
    """The versions that the hook has heard of, and what became of each."""
    with service.store.read() as session:
        query = select(PullRow).where(PullRow.hook_id == hooks.find_hook(session, caller.project_id, name).id)
    return paging.fetch(service.store, query, PullRow.id, hooks.show_pull)


@router.delete("/{name}", status_code=204)
def delete_hook(caller: Admin, service: Running, name: PathName) -> None:
    with service.store.write() as session:
        hooks.delete_hook(session, caller, name)


@router.post("/{id}/trigger", status_code=202, openapi_extra=_TRIGGER)
async def trigger_hook(service: Running, id: PathName, request: Request) -> Receipt:
    """A hook's `trigger_url`. It takes the hook's secret in place of a key. The body shown is a generic hook's."""
    return await run_in_threadpool(take_delivery, service, id, request.headers, await request.body())
