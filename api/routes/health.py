"""The only routes that need no key, beside the API's own documentation."""

from collections.abc import Callable

from fastapi import APIRouter, Response

from api.deps import Running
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
    """Whether the database, the broker and the data folder answer. Jobs are accepted with no worker alive."""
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

    checks = {check.__name__: _passes(check) for check in (database, broker, storage)}
    response.status_code = 200 if all(checks.values()) else 503
    return Readiness(checks=checks, workers=workers)


def _passes(check: Callable[[], None]) -> bool:
    try:
        check()
    except Exception:  # Whatever went wrong, the answer is "not ready".
        return False
    return True
