import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from api import submission
from api.deps import Bearer, IdempotencyKey, PathName, Reader, Running, Submitter, identify
from api.paging import Paging
from seepage.schemas.base import ModelRef, Page, Verdict
from seepage.schemas.jobs import Job, JobRequest, JobStatus, Plan
from store import jobs
from store.keys import Caller
from store.tables import JobRow

router = APIRouter(prefix="/jobs", tags=["jobs"])
Wait = Annotated[float, Query(ge=0, le=600, description="Seconds to hold the reply until the job is done.")]


@router.post("", status_code=202)
def submit_job(
    caller: Submitter,
    service: Running,
    request: JobRequest,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    job = submission.submit(service, caller, request, idempotency_key)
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
    model: Annotated[ModelRef | None, Query(description="A name, or `name:version`.")] = None,
) -> Page[Job]:
    return paging.fetch(
        service.store, jobs.jobs_of(caller.project_id, status, verdict, model), JobRow.id, jobs.show_job
    )


@router.get("/{id}")
async def get_job(
    bearer: Bearer, service: Running, id: PathName, request: Request, response: Response, wait: Wait = 0
) -> Job:
    caller: Caller | None = None

    def look() -> Job:
        """The key is checked here, in the same thread and on the same connection. Any role will do."""
        nonlocal caller
        with service.store.connect() as connection:
            caller = caller or identify(service, connection, request, bearer)
            return jobs.poll_job(connection, caller.project_id, id)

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
