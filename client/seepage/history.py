"""The event history's hash chain, which a client can check without trusting the service's own check."""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC
from typing import Any

from seepage.errors import SeepageError
from seepage.schemas.access import Event


class BrokenChainError(SeepageError):
    """The history was altered."""


def chained(previous: str, event: Any) -> str:
    """An event's hash. Stored histories depend on this form, so it never changes."""
    time = event.at.astimezone(UTC).isoformat(timespec="microseconds")
    fields = [previous, time, event.actor, event.action, event.subject, event.details]
    return hashlib.sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def verify(newest_first: Iterable[Event], known: str | None = None) -> tuple[int, str]:
    """The number of events and the newest one's hash. `known` is a hash that was noted earlier."""
    events = iter(newest_first)
    event, count, seen = next(events, None), 0, known is None
    head = event.hash if event else ""
    while event is not None:
        earlier = next(events, None)
        if event.hash != chained(earlier.hash if earlier else "", event):
            raise BrokenChainError(f"Event {event.id} was changed, or what came just before it was.")
        seen |= event.hash == known
        event, count = earlier, count + 1
    if not seen:
        raise BrokenChainError("No event has the known hash, so the history was cut short or written again.")
    return count, head
