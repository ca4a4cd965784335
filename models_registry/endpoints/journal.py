"""Replies that are written down as they come, so that a retried job repeats only what was in flight."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from models_registry.target import Answer


@dataclass(frozen=True)
class Journal:
    model: str
    earlier: Mapping[str, Any]
    """What this job's earlier attempts wrote."""
    write: Callable[[str, Any], None]

    def recall(self, request: bytes) -> Answer | None:
        rows = self.earlier.get(self._key(request)) if self.earlier else None
        return rows if rows is None or isinstance(rows[0], dict) else np.array(rows)

    def note(self, request: bytes, answer: Answer) -> None:
        self.write(self._key(request), answer if isinstance(answer, list) else answer.tolist())

    def _key(self, request: bytes) -> str:
        return f"{self.model} {hashlib.sha256(request).hexdigest()}"
