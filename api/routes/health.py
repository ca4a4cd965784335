"""What monitoring asks. None of it needs a key."""

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from api.deps import Running
from api.metrics import Metrics
from seepage.schemas.base import Reply
from store.presence import live_workers

router = APIRouter(tags=["health"])


class WorkerState(Reply):
    queue: str
    protections: dict[str, bool]
    """What confines its runners."""


class Readiness(Reply):
    checks: dict[str, bool]
    workers: list[WorkerState]


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Readiness}})
def ready(service: Running, response: Response) -> Readiness:
    """Whether the database, the broker and the storage answer. Jobs are accepted with no worker alive."""
    store = service.store
    workers: list[WorkerState] = []

    def database() -> None:
        with store.read() as session:
            workers.extend(
                WorkerState(queue=row.queue, protections=row.protections)
                for row in live_workers(session, store.settings)
            )

    def broker() -> None:
        with service.broker.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def storage() -> None:
        with store.blobs.scratch() as folder:
            (folder / "check").write_bytes(b"ok")
        store.blobs.volume.check()

    checks = {check.__name__: _passes(check) for check in (database, broker, storage)}
    response.status_code = 200 if all(checks.values()) else 503
    return Readiness(checks=checks, workers=workers)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Running) -> Response:
    """For Prometheus. They are read from the database, so they cover every worker, and they name no project."""
    return Response(generate_latest(Metrics(service.store)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _passes(check: Callable[[], None]) -> bool:
    try:
        check()
    except Exception:  # Whatever went wrong, the answer is "not ready".
        return False
    return True
