"""Background work outlives its errors: the database may be back by the next round."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from workers.traces import trace_of

log = structlog.get_logger()


@contextmanager
def surviving(event: str) -> Iterator[None]:
    """Log an error's place, but not its text, which may quote a record."""
    try:
        yield
    except Exception as error:
        log.warning(event, trace=trace_of(error))
