"""Around every request: its id, its log line, the limits on its body, and an answer if a route breaks."""

import re
import secrets
import time

import structlog
from fastapi import HTTPException, Response
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, TimeoutError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bind_contextvars

from api.limits import MOST_JSON_BYTES, refuse_deep
from api.problems import problem
from seepage.errors import Fault
from workers.traces import trace_of

REQUEST_ID = re.compile(rb"[\w.-]{1,64}")

log = structlog.get_logger()


class Backstop:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"x-request-id", b"")
        request_id = given if REQUEST_ID.fullmatch(given) else secrets.token_hex(8).encode()
        bind_contextvars(request=request_id.decode())
        body, status, started = bytearray(), 0, time.monotonic()

        async def limited() -> Message:
            message = await receive()
            if message["type"] == "http.request" and not scope.get("uploading"):
                body.extend(message.get("body", b""))
                if len(body) > MOST_JSON_BYTES:
                    raise HTTPException(413, f"The body is over {MOST_JSON_BYTES >> 20} MiB. Send files as a form.")
                if not message.get("more_body"):
                    refuse_deep(body)
            return message

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                ours = [(b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")]
                status, message["headers"] = message["status"], [*message.get("headers", ()), *ours]
            await send(message)

        try:
            await self._app(scope, limited, marked)
        except ClientDisconnect:
            return
        except Exception as error:  # Its text may quote a record.
            log.error("request failed", trace=trace_of(error))
            if not status:
                await _unexpected(error)(scope, receive, marked)
        # Polls would drown everything else.
        if scope["method"] != "GET" or status >= 400:
            seconds = round(time.monotonic() - started, 3)
            log.info(
                "request", method=scope["method"], path=ascii(scope["path"][:200])[1:-1], status=status, seconds=seconds
            )


def _unexpected(error: Exception) -> Response:
    if isinstance(error, DBAPIError | TimeoutError | OSError) and not isinstance(error, IntegrityError | DataError):
        detail = "The database or the storage is unavailable or full. Try again, and check /readyz."
        return problem(503, [Fault("", detail)], {"Retry-After": "5"})
    return problem(500, [Fault("", "The service broke. Its log says where.")])
