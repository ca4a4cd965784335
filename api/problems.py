"""Every error leaves as an RFC 9457 problem that names the field and the remedy."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from api.dashboard.showing import show
from seepage.errors import Fault, InputError, SeepageError
from seepage.schemas.base import Problem, faults_of
from store.errors import ConflictError, GoneError, NotFoundError, TooManyError

MEDIA_TYPE = "application/problem+json"
STATUSES = {NotFoundError: 404, ConflictError: 409, GoneError: 410, TooManyError: 429}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request cannot be served", "model": Problem, "content": {MEDIA_TYPE: {}}}
}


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
        headers = {"Retry-After": "5"} if status == 429 else None
    if not (request.method == "GET" and request.url.path.startswith("/ui/")):
        return problem(status, faults, headers)
    if status == 401:
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"/ui/sign-in?{urlencode({'next': wanted})}", 303)
    return show(request, None, "error", status, title=HTTPStatus(status).phrase, detail="\n".join(map(str, faults)))


def install_problems(app: FastAPI) -> None:
    for kind in (RequestValidationError, HTTPException, SeepageError):
        app.add_exception_handler(kind, _to_problem)
