"""Every error leaves as an RFC 9457 problem that names the field and the remedy."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.dashboard.showing import show
from seepage.errors import Fault, InputError, SeepageError
from seepage.schemas.base import Problem, faults_of
from store.errors import ConflictError, GoneError, NotFoundError
from workers.runner.protocol import trace_of

MEDIA_TYPE = "application/problem+json"
MOST_JSON_BYTES = 2**23
STATUSES = {NotFoundError: 404, ConflictError: 409, GoneError: 410}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request cannot be served", "model": Problem, "content": {MEDIA_TYPE: {}}}
}

log = structlog.get_logger()


def problem(status: int, faults: Sequence[Fault], headers: Mapping[str, str] | None = None) -> Response:
    body = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail="\n".join(map(str, faults)),
        errors=[fault for fault in faults if fault.field],
    )
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)


async def _to_problem(request: Request, error: Exception) -> Response:
    status, faults, headers = 422, [Fault("", str(error))], None
    if isinstance(error, RequestValidationError):
        # The first part of a location only says "body" or "query".
        faults = faults_of({**item, "loc": item["loc"][1:] or item["loc"]} for item in error.errors())
    elif isinstance(error, HTTPException):
        status, faults, headers = error.status_code, [Fault("", error.detail)], error.headers
    elif isinstance(error, InputError):
        status, faults = STATUSES.get(type(error), 422), error.faults
    if not (request.method == "GET" and request.url.path.startswith("/ui/")):
        return problem(status, faults, headers)
    if status == 401:
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"/ui/sign-in?{urlencode({'next': wanted})}", 303)
    return show(request, None, "error", status, title=HTTPStatus(status).phrase, detail="\n".join(map(str, faults)))


class Backstop:
    """Limits a JSON body's size, and answers for an error that no route expected without logging its text."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received, started = 0, False

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_JSON_BYTES and not scope.get("uploading"):
                raise HTTPException(413, f"The body is over {MOST_JSON_BYTES >> 20} MiB. Send files as a form.")
            return message

        async def watched(message: Message) -> None:
            nonlocal started
            started = True
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            await self._app(scope, counted, watched)
        except ClientDisconnect:
            return
        except Exception as error:
            log.error("request failed", path=scope.get("path"), trace=trace_of(error))
            if not started:
                await _unexpected(error)(scope, receive, send)


def _unexpected(error: Exception) -> Response:
    if isinstance(error, OperationalError | OSError):
        detail = "The database or the data folder is unavailable or full. Try again, and check /readyz."
        return problem(503, [Fault("", detail)], {"Retry-After": "5"})
    return problem(500, [Fault("", "The service broke. Its log says where.")])


def install_problems(app: FastAPI) -> None:
    app.add_middleware(Backstop)
    for kind in (RequestValidationError, HTTPException, SeepageError):
        app.add_exception_handler(kind, _to_problem)
