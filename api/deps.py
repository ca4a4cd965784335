"""What routes depend on: the running service, and the caller's key."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, get_args

from celery import Celery
from fastapi import Depends, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from seepage.schemas.access import Role
from seepage.schemas.base import Name
from store.database import Store
from store.keys import Caller, authenticate
from workers.launcher import Launcher

INSPECTIONS_AT_ONCE = 4


@dataclass(frozen=True)
class Service:
    store: Store
    launcher: Launcher
    broker: Celery
    inspecting: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(INSPECTIONS_AT_ONCE))


async def _service(request: Request) -> Service:
    return request.app.state.service


Running = Annotated[Service, Depends(_service)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _with_role(needed: Role) -> Callable[..., Caller]:
    def caller(service: Running, bearer: _Bearer) -> Caller:
        with service.store.read() as session:
            found = authenticate(session, bearer.credentials) if bearer else None
        if found is None:
            detail = "The key is missing, unknown or revoked. Send a valid one as `Authorization: Bearer KEY`."
            raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})
        if get_args(Role).index(found.role) < get_args(Role).index(needed):
            raise HTTPException(403, f"This needs a key with the {needed} role, and this key has {found.role}.")
        return found

    return caller


Reader = Annotated[Caller, Depends(_with_role("read"))]
Submitter = Annotated[Caller, Depends(_with_role("submit"))]
Admin = Annotated[Caller, Depends(_with_role("admin"))]
PathName = Annotated[Name, Path()]
