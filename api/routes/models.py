from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from api.deps import Admin, IdempotencyKey, PathName, Reader, Running, Submitter
from api.paging import Paging
from api.registration import register_version
from api.uploads import documented_body, receive
from seepage.schemas.base import Page
from seepage.schemas.models import Model, ModelVersion, VersionRequest
from store import deletion
from store.models import find_version, show_model, show_version, versions_of
from store.tables import ModelRow, VersionRow

router = APIRouter(prefix="/models", tags=["models"])
Number = Annotated[int, Path(ge=1, lt=10**9)]


@router.post("/{name}/versions", status_code=201, openapi_extra=documented_body(VersionRequest, {}))
async def create_version(
    caller: Submitter,
    service: Running,
    name: PathName,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> ModelVersion:
    """Register a file, an endpoint or a hub model as the next version. The first version makes the model."""
    with service.store.blobs.scratch() as scratch:
        asked, file = await receive(request, VersionRequest, scratch, service.store.settings)
        version = await run_in_threadpool(
            register_version, service, caller, name, asked, file, scratch, idempotency_key
        )
    response.headers["Location"] = f"/v1/models/{name}/versions/{version.version}"
    return version


@router.get("")
def list_models(caller: Reader, service: Running, paging: Paging) -> Page[Model]:
    query = select(ModelRow).where(ModelRow.project_id == caller.project_id, ModelRow.latest_number.is_not(None))
    return paging.fetch(service.store, query, ModelRow.id, show_model)


@router.get("/{name}")
def get_model(caller: Reader, service: Running, name: PathName) -> Model:
    with service.store.read() as session:
        return show_model(find_version(session, caller.project_id, name).model)


@router.get("/{name}/versions")
def list_versions(caller: Reader, service: Running, name: PathName, paging: Paging) -> Page[ModelVersion]:
    get_model(caller, service, name)
    return paging.fetch(service.store, versions_of(caller.project_id, name), VersionRow.id, show_version)


@router.get("/{name}/versions/{number}")
def get_version(caller: Reader, service: Running, name: PathName, number: Number) -> ModelVersion:
    with service.store.read() as session:
        return show_version(find_version(session, caller.project_id, f"{name}:{number}"))


@router.delete("/{name}", status_code=204)
def delete_model(caller: Admin, service: Running, name: PathName) -> None:
    """Remove every version's bytes, and the results, scores and signals of every job that used one."""
    deletion.delete_model(service.store, caller, name)


@router.delete("/{name}/versions/{number}", status_code=204)
def delete_version(caller: Admin, service: Running, name: PathName, number: Number) -> None:
    deletion.delete_model(service.store, caller, name, number)
