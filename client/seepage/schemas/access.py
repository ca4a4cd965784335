"""Keys and the event history."""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict

from seepage.schemas.base import Name, Reply, Request

Role = Literal["read", "submit", "admin"]


class KeyRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "ci", "role": "submit"}]})

    name: Name
    role: Role


class Key(Reply):
    id: str
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Key):
    secret: str
    """Shown this once. Only its hash is stored."""


class Event(Reply):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    details: dict[str, Any]
    hash: str
    """Of this event and the hash of the project's event before it."""
