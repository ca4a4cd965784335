"""Errors that name their cause and their remedy."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    """One thing wrong with an input. The message gives the cause, then the remedy."""

    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class SeepageError(Exception):
    """An error whose text is written for the user."""


class InputError(SeepageError):
    """What the user supplied cannot be used. Trying again unchanged would not help."""

    def __init__(self, *faults: Fault | str) -> None:
        self.faults = [Fault("", fault) if isinstance(fault, str) else fault for fault in faults]
        super().__init__("\n".join(map(str, self.faults)))


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Attribute to `field` every fault raised inside that names no field of its own."""
    try:
        yield
    except InputError as error:
        raise InputError(*(Fault(fault.field or field, fault.message) for fault in error.faults)) from error


@contextmanager
def explaining(what_failed: str, remedy: str) -> Iterator[None]:
    """Report whatever a library raises on a user's file as a fault of that file."""
    try:
        yield
    except (SeepageError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(f"{what_failed} ({cause}). {remedy}") from error


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quote some items for a message: `'a', 'b' and 3 more`."""
    items = list(items)
    shown = ", ".join(repr(str(item)[:60]) for item in items[:most]) or "none"
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def printable(text: str) -> str:
    """Without the control characters through which a class name could command a terminal."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)
