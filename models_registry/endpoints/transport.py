"""HTTP to one endpoint: paced, retried with back-off, and never redirected."""

import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential_jitter

from seepage.errors import InputError, SeepageError
from seepage.schemas.models import Endpoint

LONGEST_WAIT = 60
# A busy endpoint is waited for much longer than a broken one.
BUSY_FACTOR = 4
_BACK_OFF = wait_exponential_jitter(initial=0.1, max=15, jitter=0.1)
# Triton's reply to a batch over its limit has status 400.
_BATCH_REFUSAL = re.compile(r"batch-size must be <=")


class OutageError(SeepageError):
    """The endpoint may answer later, so the job gets another attempt."""

    def __init__(self, cause: str, *, busy: bool = False) -> None:
        super().__init__(f"The endpoint {cause}. Check its URL, and that it is running.")
        self.busy = busy


class TooLargeError(Exception):
    """The endpoint wants a smaller batch."""


class Transport:
    def __init__(self, endpoint: Endpoint, relay: Path, headers: Mapping[str, str], query: str, tries: int) -> None:
        self._query, self._tries = query, tries
        self._secrets = [secret for secret in (*headers.values(), query) if secret]
        self._interval = 1 / endpoint.rate_limit if endpoint.rate_limit else 0
        self._next_start = 0.0
        self._pacing = threading.Lock()
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=endpoint.concurrency)
        # Loading the certificate store takes longer than a request, and plain HTTP has no use for it.
        transport = httpx.HTTPTransport(uds=str(relay), limits=limits, verify=endpoint.url.scheme == "https")
        self._client = httpx.Client(transport=transport, headers=headers, timeout=endpoint.timeout, trust_env=False)

    def describe(self, url: str) -> httpx.Response | None:
        """GET something that the endpoint need not offer."""
        try:
            return self._retrying()(self._once, "GET", url, None, {})
        except InputError:
            return None

    def post(self, url: str, content: bytes, headers: Mapping[str, str]) -> httpx.Response:
        return self._retrying()(self._once, "POST", url, content, headers)

    def _retrying(self) -> Retrying:
        def spent(state: RetryCallState) -> bool:
            busy = getattr(state.outcome and state.outcome.exception(), "busy", False)
            return state.attempt_number >= self._tries * (BUSY_FACTOR if busy else 1)

        return Retrying(retry=retry_if_exception_type(OutageError), wait=_BACK_OFF, stop=spent, reraise=True)

    def _once(self, method: str, url: str, content: bytes | None, headers: Mapping[str, str]) -> httpx.Response:
        self._wait_for_turn()
        try:
            reply = self._client.request(
                method, f"{url}?{self._query}" if self._query else url, content=content, headers=headers
            )
        except httpx.RequestError as error:
            raise OutageError(f"cannot be reached ({type(error).__name__}: {self._scrubbed(str(error))})") from None
        status = reply.status_code
        if reply.is_success:
            return reply
        if status == 413 or (status == 400 and _BATCH_REFUSAL.search(reply.text)):
            raise TooLargeError
        said = f"answers {status} ({self._scrubbed(reply.text)})"
        if status in (408, 429) or (reply.is_server_error and method == "POST"):
            if (asked := reply.headers.get("retry-after", "")).isdecimal():
                # Every thread holds back, not only the one that was told to.
                with self._pacing:
                    self._next_start = max(self._next_start, time.monotonic() + min(int(asked), LONGEST_WAIT))
            raise OutageError(said, busy=status == 429)
        if reply.is_redirect:
            raise InputError("The endpoint redirects, and records are never sent on. Register its final URL.")
        remedy = "Check its `headers`." if status in (401, 403) else "Check its URL, `protocol` and `inputs`."
        raise InputError(f"The endpoint {said}. {remedy}")

    def _wait_for_turn(self) -> None:
        with self._pacing:
            start = max(self._next_start, time.monotonic())
            self._next_start = start + self._interval
        if (delay := start - time.monotonic()) > 0:
            time.sleep(delay)

    def _scrubbed(self, text: str) -> str:
        for secret in self._secrets:
            # An error page may echo a token without its scheme or its parameter's name.
            for part in re.split(r"[ =&]", secret):
                text = text.replace(part, "...") if len(part) > 6 or part == secret else text
        return " ".join(text.split())[:300]
