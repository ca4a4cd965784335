"""Refusals that depend on what is stored."""

from seepage.errors import InputError


class NotFoundError(InputError):
    """No such object in this project."""


class ConflictError(InputError):
    """The request contradicts what is stored."""


class GoneError(InputError):
    """It existed, and was deleted."""


class TooManyError(InputError):
    """A limit on rate or backlog is reached. The same request may succeed later."""
