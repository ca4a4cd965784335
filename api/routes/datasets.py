from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from api.deps import Admin, PathName, Reader, Running, Submitter
from api.paging import Paging
from api.registration import register_dataset
from api.uploads import documented_body, receive
from seepage.schemas.base import Page
from seepage.schemas.datasets import Dataset, DatasetRequest
from store import deletion
from store.datasets import find_dataset, show_dataset
from store.tables import DatasetRow

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201, openapi_extra=documented_body(DatasetRequest, {"name": "train"}))
async def create_dataset(caller: Submitter, service: Running, request: Request, response: Response) -> Dataset:
    """Upload an .npz, a table or a zip of images. The same bytes under the same name answer 200."""
    with service.store.blobs.scratch() as scratch:
        asked, file = await receive(request, DatasetRequest, scratch, service.store.settings)
        dataset, new = await run_in_threadpool(register_dataset, service, caller, asked, file, scratch)
    response.status_code, response.headers["Location"] = 201 if new else 200, f"/v1/datasets/{dataset.name}"
    return dataset


@router.get("")
def list_datasets(caller: Reader, service: Running, paging: Paging) -> Page[Dataset]:
    query = select(DatasetRow).where(DatasetRow.project_id == caller.project_id)
    return paging.fetch(service.store, query, DatasetRow.id, show_dataset)


@router.get("/{name}")
def get_dataset(caller: Reader, service: Running, name: PathName) -> Dataset:
    with service.store.read() as session:
        return show_dataset(find_dataset(session, caller.project_id, name))


@router.delete("/{name}", status_code=204)
def delete_dataset(caller: Admin, service: Running, name: PathName) -> None:
    """Remove its bytes, and the results, scores, signals and snapshots of every job that used it."""
    deletion.delete_dataset(service.store, caller, name)
