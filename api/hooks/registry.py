"""What a hook needs of the place that its models come from."""

import hmac
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fastapi import HTTPException
from pydantic import BaseModel, ValidationError

from seepage.errors import InputError
from seepage.schemas.base import faults_of
from seepage.schemas.hooks import HookSettings
from store.hooks import HookSecrets, Listed
from store.settings import Settings

Body = TypeVar("Body", bound=BaseModel)
NOT_ITS_SECRET = "There is no such hook, or the request lacks its secret or a recent signature."


@dataclass(frozen=True)
class Fetched:
    """One of these is set."""

    file: Path | None = None
    hub: str | None = None
    registered: str | None = None


@dataclass(frozen=True)
class Registry(ABC):
    hook: HookSettings
    secrets: HookSecrets
    settings: Settings

    @abstractmethod
    def receive(self, headers: Mapping[str, str], body: bytes) -> Listed | bool:
        """Check a delivery. Returns the version that it announces, or else whether to look at the registry."""

    @abstractmethod
    def fetch(self, version: Listed, scratch: Path) -> Fetched: ...

    def versions(self, since: int | None) -> list[Listed]:
        """Those made after `since` and the one before them, newest first. With None, only the newest."""
        return []

    def write_back(self, version: Listed, tags: Mapping[str, Any], *, passed: bool = False) -> None:  # noqa: B027
        """Where the registry has tags."""


def require_equal(given: str | None, expected: str) -> None:
    if not hmac.compare_digest((given or "").encode(), expected.encode()):
        raise HTTPException(401, NOT_ITS_SECRET)


def parsed(schema: type[Body], body: bytes) -> Body:
    try:
        return schema.model_validate_json(body)
    except ValidationError as error:
        raise InputError(*faults_of(error.errors())) from error
