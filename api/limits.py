"""Limits on a request's JSON, and on each key's rate."""

import re
import threading
import time
from itertools import accumulate

from fastapi import HTTPException

from store.errors import TooManyError

MOST_JSON_BYTES, MOST_JSON_DEPTH = 2**23, 64
_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]+', re.DOTALL)


def refuse_deep(body: bytes | bytearray) -> None:
    if body.count(b"[") + body.count(b"{") > MOST_JSON_DEPTH:
        depths = accumulate(1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", body))
        if any(depth > MOST_JSON_DEPTH for depth in depths):
            raise HTTPException(422, f"The JSON is nested over {MOST_JSON_DEPTH} deep. Flatten it.")


class RateLimit:
    """A bucket for each key, which holds a minute's requests. Each API process counts for itself."""

    def __init__(self) -> None:
        self._full_at: dict[int, float] = {}
        self._lock = threading.Lock()

    def spend(self, key_id: int, per_minute: int) -> None:
        with self._lock:
            now = time.monotonic()
            if (full_at := max(self._full_at.get(key_id, now), now) + 60 / per_minute) > now + 60.001:
                raise TooManyError(
                    f"The key has made over {per_minute:,} requests a minute. Wait for jobs with `?wait=60` in place "
                    "of polling, or raise SEEPAGE_REQUESTS_PER_MINUTE."
                )
            self._full_at[key_id] = full_at
