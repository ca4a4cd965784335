"""A browser's session: an encrypted cookie that names its key, and so ends when the key is revoked."""

import secrets
from dataclasses import dataclass

from fastapi import Request, Response

from seepage.errors import InputError
from store.credentials import decrypt, encrypt
from store.settings import Settings

COOKIE, TOKEN_HEADER = "seepage_session", "x-form-token"
SESSION_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Visit:
    key_id: int
    """0 until the visitor signs in."""
    token: str
    """Pages hold it and forms send it back, which another site cannot do."""

    def vouches_for(self, request: Request, token: str | None) -> bool:
        ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
        return ours and secrets.compare_digest((token or "").encode(), self.token.encode())

    def keep(self, request: Request, response: Response, settings: Settings) -> None:
        secure = "https" in (request.url.scheme, settings.public_url and settings.public_url.scheme)
        sealed = encrypt(settings, f"session {self.key_id} {self.token}")
        # Lax, so that a link to a report works from the registry's pages.
        response.set_cookie(COOKIE, sealed, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)


def new_visit(key_id: int = 0) -> Visit:
    return Visit(key_id, secrets.token_urlsafe(24))


def visit_of(request: Request, settings: Settings) -> Visit | None:
    try:
        kind, key_id, token = decrypt(settings, request.cookies[COOKIE], SESSION_SECONDS).split()
        return Visit(int(key_id), token) if kind == "session" else None
    except (KeyError, ValueError, InputError):
        return None
