"""What routes depend on: the running service, and the caller's key."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from celery import Celery
from fastapi import Depends, Header, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Connection

from api.limits import RateLimit
from api.sessions import TOKEN_HEADER, visit_of
from seepage.schemas.access import Role
from seepage.schemas.base import Name
from store.database import Store
from store.keys import Caller, authenticate, holder_of
from workers.launcher import Launcher

INSPECTIONS_AT_ONCE = 4


@dataclass(frozen=True)
class Service:
    store: Store
    launcher: Launcher
    broker: Celery
    inspecting: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(INSPECTIONS_AT_ONCE))
    rates: RateLimit = field(default_factory=RateLimit)
    news: threading.Event = field(default_factory=threading.Event)
    """Set to have the hooks looked at now."""


async def _service(request: Request) -> Service:
    return request.app.state.service


Running = Annotated[Service, Depends(_service)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def identify(
    service: Service, connection: Connection, request: Request, bearer: HTTPAuthorizationCredentials | None
) -> Caller:
    visit = None if bearer else visit_of(request, service.store.settings)
    found = authenticate(connection, bearer.credentials) if bearer else visit and holder_of(connection, visit.key_id)
    if not found:
        detail = "The key is missing, unknown or revoked. Send a valid one as `Authorization: Bearer KEY`."
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})
    if visit and request.method != "GET" and not visit.vouches_for(request, request.headers.get(TOKEN_HEADER)):
        raise HTTPException(403, "The request did not come from the dashboard. Reload the page.")
    service.rates.spend(found.key_id, service.store.settings.requests_per_minute)
    return found


def _with_role(needed: Role) -> Callable[..., Caller]:
    def caller(service: Running, bearer: Bearer, request: Request) -> Caller:
        with service.store.connect() as connection:
            require_role(found := identify(service, connection, request, bearer), needed)
        return found

    return caller


def require_role(caller: Caller, needed: Role) -> None:
    if not caller.may(needed):
        raise HTTPException(403, f"This needs a key with the {needed} role, and this key has {caller.role}.")


async def _service_url(service: Running, request: Request) -> str:
    return str(service.store.settings.public_url or request.base_url).rstrip("/")


async def _idempotency_key(
    idempotency_key: Annotated[
        str | None,
        Header(pattern=r"^[ -~]{1,255}$", description="Sent again with the same request, it returns the same object."),
    ] = None,
) -> str | None:
    return idempotency_key and idempotency_key.strip('"')


Reader = Annotated[Caller, Depends(_with_role("read"))]
Submitter = Annotated[Caller, Depends(_with_role("submit"))]
Admin = Annotated[Caller, Depends(_with_role("admin"))]
PathName = Annotated[Name, Path()]
ServiceUrl = Annotated[str, Depends(_service_url)]
IdempotencyKey = Annotated[str | None, Depends(_idempotency_key)]
