"""Calls of the HTTP API, repeated where that is safe."""

import os
import time
from collections.abc import Iterator
from typing import Any, Self

import httpx

from seepage.errors import SeepageError
from seepage.schemas.base import Problem

# A request that is safe to repeat is tried again after each of these pauses, which outlast a restart.
PAUSES = (0.2, 0.5, 1, 2, 4, 8, 15)


class ServiceError(SeepageError):
    """The service refused a request."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail)
        self.problem = problem


class Connection:
    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        """By default from SEEPAGE_SERVER and SEEPAGE_API_KEY."""
        url, key = url or os.environ.get("SEEPAGE_SERVER", ""), key or os.environ.get("SEEPAGE_API_KEY")
        if not url.startswith(("http://", "https://")) or not key:
            raise SeepageError(
                "The service's http(s) URL and a key are needed. Set SEEPAGE_SERVER and SEEPAGE_API_KEY."
            )
        self.url, self.key, self._reached = url.rstrip("/"), key.strip(), False
        self.http = httpx.Client(
            base_url=f"{self.url}/v1",
            headers={"Authorization": f"Bearer {self.key}"},
            # Registration answers only when the whole file has been read.
            timeout=httpx.Timeout(None, connect=10),
            # Records bound for this machine must not go through a proxy.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
            verify=url.startswith("https"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any call under /v1. A refusal is raised as `ServiceError`."""
        repeatable = method in ("GET", "PUT") or "Idempotency-Key" in options.get("headers", ())
        # A service that has never answered is more likely misaddressed than restarting.
        for pause in (*(PAUSES if repeatable and self._reached else ()), None):
            try:
                reply = self.http.request(method, path, **options)
            except httpx.TransportError as error:
                if pause is None:
                    raise SeepageError(
                        f"The service at {self.url} cannot be reached ({error}). Check its URL."
                    ) from error
            else:
                self._reached = True
                if pause is None or reply.status_code not in (429, 502, 503, 504):
                    break
            time.sleep(pause or 0)
        if reply.is_success:
            return reply
        if reply.headers.get("content-type") == "application/problem+json":
            raise ServiceError(Problem.model_validate(reply.json()))
        detail = f"{self.url} answers {reply.status_code} {reply.reason_phrase}. Check that it is a Seepage service."
        raise ServiceError(Problem(title=reply.reason_phrase, status=reply.status_code, detail=detail))

    def items(self, path: str, **filters: Any) -> Iterator[Any]:
        """Every item of a list, newest first, a page at a time."""
        params = {name: value for name, value in filters.items() if value is not None}
        while True:
            page = self.request("GET", path, params=params).json()
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            params["cursor"] = page["next_cursor"]

    def _unless(self, path: str, *statuses: int) -> httpx.Response | None:
        try:
            return self.request("GET", path)
        except ServiceError as error:
            if error.problem.status not in statuses:
                raise
            return None
