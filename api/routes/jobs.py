import asyncio
import time
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, HTMLResponse
from sqlalchemy import select

from api import submission
from api.deps import PathName, Reader, Running, Submitter
from api.paging import Paging
from api.report import CONTENT_POLICY, render_report
from seepage.schemas.base import Page, Verdict
from seepage.schemas.jobs import Job, JobRequest, JobStatus, Plan
from seepage.schemas.reports import Report
from store import jobs
from store.keys import Caller
from store.tables import JobRow

router = APIRouter(prefix="/jobs", tags=["jobs"])
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="Sent again with the same request, it returns the same job."),
]
Wait = Annotated[float, Query(ge=0, le=600, description="Seconds to hold the reply until the job is done.")]


@router.post("", status_code=202)
def submit_job(
    caller: Submitter,
    service: Running,
    request: JobRequest,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    job = submission.submit(service, caller, request, idempotency_key and idempotency_key.strip('"'))
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.post("/dry-run")
def plan_job(caller: Submitter, service: Running, request: JobRequest) -> Plan:
    """Check a job and show its plan, without running it."""
    return submission.dry_run(service, caller, request)


@router.get("")
def list_jobs(
    caller: Reader,
    service: Running,
    paging: Paging,
    status: JobStatus | None = None,
    verdict: Verdict | None = None,
) -> Page[Job]:
    filters = {name: value for name, value in (("status", status), ("verdict", verdict)) if value}
    return paging.fetch(
        service.store,
        select(JobRow).filter_by(project_id=caller.project_id, **filters),
        JobRow.id,
        jobs.show_job,
    )


@router.get("/{id}")
async def get_job(
    caller: Reader, service: Running, id: PathName, request: Request, response: Response, wait: Wait = 0
) -> Job:
    def look() -> Job:
        with service.store.read() as session:
            return jobs.show_job(jobs.find_job(session, caller.project_id, id))

    started = time.monotonic()
    while not (job := await run_in_threadpool(look)).done:
        waited = time.monotonic() - started
        if waited >= wait or await request.is_disconnected():
            response.headers["Retry-After"] = "1"
            break
        # A short job is noticed at once, and a long one costs two queries a second.
        await asyncio.sleep(min(0.01 + waited / 50, 0.5, wait - waited))
    return job


@router.post("/{id}/cancel")
def cancel_job(caller: Submitter, service: Running, id: PathName) -> Job:
    with service.store.write() as session:
        return jobs.show_job(jobs.cancel_job(session, caller, id))


@router.get("/{id}/result")
def get_result(caller: Reader, service: Running, id: PathName) -> Report:
    """`report.json`."""
    with service.store.read() as session:
        return Report.model_validate(jobs.find_finished(session, caller.project_id, id).result)


@router.get("/{id}/report", response_class=HTMLResponse)
def get_report(caller: Reader, service: Running, id: PathName) -> HTMLResponse:
    """`report.html`: one self-contained page that holds no record."""
    return HTMLResponse(
        render_report(get_result(caller, service, id)), headers={"Content-Security-Policy": CONTENT_POLICY}
    )


@router.get("/{id}/records", response_class=FileResponse, responses={200: {"content": {"text/csv": {}}}})
def get_records(caller: Reader, service: Running, id: PathName) -> FileResponse:
    """`records.csv`: each record's score under each attack."""
    return FileResponse(_artifact(caller, service, id, jobs.RECORDS), media_type="text/csv", filename="records.csv")


@router.get("/{id}/extracted", response_class=FileResponse, responses={200: {"content": {"application/zip": {}}}})
def get_extracted(caller: Submitter, service: Running, id: PathName) -> FileResponse:
    """`extracted.zip`: each extracted image beside its source. They are training data, so `read` is not enough."""
    path = _artifact(caller, service, id, jobs.EXTRACTED)
    return FileResponse(path, media_type="application/zip", filename="extracted.zip")


def _artifact(caller: Caller, service: Running, id: str, name: str) -> Path:
    with service.store.read() as session:
        sha256 = jobs.artifact_blob(session, jobs.find_finished(session, caller.project_id, id), name)
    return service.store.blobs.path(caller.project_id, sha256)
