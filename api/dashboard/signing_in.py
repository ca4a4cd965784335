"""Trade a key for a session."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from api.dashboard.showing import show
from api.deps import Reader, Running, Service
from api.sessions import COOKIE, new_visit, visit_of
from store.keys import authenticate

router = APIRouter(prefix="/ui", include_in_schema=False)
HOME = "/ui/jobs"


@router.get("/sign-in")
def sign_in_form(service: Running, request: Request, next: Annotated[str, Query()] = HOME) -> Response:
    return _form(service, request, next)


@router.post("/sign-in")
async def sign_in(service: Running, request: Request) -> Response:
    fields = dict(parse_qsl((await request.body())[:10_000].decode(errors="replace")))
    return await run_in_threadpool(_check, service, request, fields)


@router.post("/sign-out", status_code=204)
def sign_out(caller: Reader, response: Response) -> None:
    response.delete_cookie(COOKIE)


def _check(service: Service, request: Request, fields: dict[str, str]) -> Response:
    visit, wanted = visit_of(request, service.store.settings), fields.get("next", "")
    if visit is None or not visit.vouches_for(request, fields.get("token")):
        return _form(service, request, wanted, "The form has expired, or came from another site. Try again.")
    with service.store.read() as session:
        caller = authenticate(session, fields.get("key", "").strip())
    if caller is None:
        return _form(service, request, wanted, "The key is unknown or revoked.")
    response = RedirectResponse(wanted if wanted.startswith("/ui/") else HOME, 303)
    new_visit(caller.key_id).keep(request, response, service.store.settings)
    return response


def _form(service: Service, request: Request, wanted: str, error: str = "") -> Response:
    known = visit_of(request, service.store.settings)
    visit = known or new_visit()
    response = show(request, None, "sign-in", 403 if error else 200, token=visit.token, next=wanted, error=error)
    # Another site's POST comes without the cookie, and must not replace it.
    if known is None and not (error and request.headers.get("sec-fetch-site") == "cross-site"):
        visit.keep(request, response, service.store.settings)
    return response
