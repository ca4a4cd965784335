"""What every page of the dashboard has in common."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse

from api.reports.pages import render
from api.sessions import visit_of
from store.keys import Caller

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
}


def show(request: Request, user: Caller | None, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    visit = visit_of(request, request.app.state.service.store.settings)
    shared: dict[str, Any] = {"user": user, "url": request.url, "token": visit.token if visit else "", "images": {}}
    return HTMLResponse(render(f"dashboard/{template}.html", **shared | context), status, HEADERS)
