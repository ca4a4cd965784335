"""Errors in a form that is safe to log."""

import traceback
from pathlib import Path


def trace_of(error: BaseException) -> str:
    """An error without its text, which may quote a record."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return " < ".join(
        [type(error).__name__, *(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))]
    )
