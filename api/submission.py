"""Turn a request into a planned, queued job."""

import structlog
from sqlalchemy.exc import IntegrityError

from api.deps import Service
from seepage.schemas.jobs import Job, JobRequest, Plan
from store.database import lock_project
from store.inputs import resolve
from store.jobs import create_job, replayed_job, require_room, show_job
from store.keys import Caller
from store.models import show_version
from store.presence import choose_queue
from workers.broker import send_job
from workers.planning import wants_gpu
from workers.sources import plan_job

log = structlog.get_logger()


def dry_run(service: Service, caller: Caller, request: JobRequest) -> Plan:
    with service.store.read() as session:
        return plan_job(resolve(session, caller.project_id, request))


def submit(service: Service, caller: Caller, request: JobRequest, idempotency_key: str | None) -> Job:
    try:
        return _submit(service, caller, request, idempotency_key)
    except IntegrityError:
        # Another request with the same key got in first, so this one is now a replay.
        return _submit(service, caller, request, idempotency_key)


def _submit(service: Service, caller: Caller, request: JobRequest, idempotency_key: str | None) -> Job:
    with service.store.write() as session:
        lock_project(session, caller.project_id, shared=True)
        if earlier := replayed_job(session, caller, idempotency_key, request):
            return show_job(earlier)
        require_room(session, caller.project_id, service.store.settings.max_queued_jobs)
        inputs = resolve(session, caller.project_id, request)
        gpu = wants_gpu([show_version(row) for row in inputs.versions])
        row = create_job(
            session, caller, request, inputs, plan_job(inputs), idempotency_key=idempotency_key, wants_gpu=gpu
        )
        queue = choose_queue(session, service.store.settings, wants_gpu=gpu)
    log.info("job submitted", job=row.public_id)
    send_job(service.broker, row.public_id, queue)
    return show_job(row)
