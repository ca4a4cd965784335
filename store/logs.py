"""Log lines on standard error, each with the ids of its request or job."""

import logging
import sys
from contextlib import suppress

import structlog


class _Lines:
    def write(self, line: str) -> None:
        # A log on a full disk must not stop the work.
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")

    debug = info = warning = error = write


def configure_logging(level: int) -> None:
    logging.basicConfig(level=logging.WARNING, stream=sys.stderr)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Lines(),
    )
