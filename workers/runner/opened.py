"""A job's models and datasets, opened. A model's answers are cached by the hash of all that they depend on."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from attacks.arrays import Floats, Hashes, Ints
from attacks.evidence import UnavailableError, View
from attacks.network import Network
from models_registry.answers import to_log_probs
from models_registry.classes import Classes
from models_registry.data.records import Records
from models_registry.feed import Feed
from models_registry.loading import library_versions
from models_registry.scoring import ask
from models_registry.target import StoredAnswers, Target
from seepage.errors import explaining
from seepage.schemas.datasets import Dataset
from seepage.schemas.models import ModelVersion
from workers.runner.link import Link


def signal_key(*parts: Any, format_name: str = "") -> str:
    return hashlib.sha256(json.dumps([library_versions(format_name), *parts]).encode()).hexdigest()


def digest(values: Ints) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()


@dataclass(frozen=True)
class OpenSet:
    dataset: Dataset
    records: Records

    @property
    def identity(self) -> list[str]:
        return [self.dataset.sha256, self.dataset.spec.model_dump_json()]

    def fingerprints(self, feed: Feed, link: Link) -> Hashes:
        if self.dataset.info.kind != "images":
            return self.records.fingerprints(feed.columns)
        return link.remembered(
            signal_key("fingerprints", self.identity), lambda: self.records.fingerprints(feed.columns)
        )


@dataclass(frozen=True)
class OpenModel:
    version: ModelVersion
    target: Target
    classes: Classes
    feeds: dict[str, Feed]
    device: str
    link: Link
    on_answers: Callable[[int], None]

    @property
    def identity(self) -> list[Any]:
        version = self.version
        return [version.sha256, version.spec.model_dump_json(), version.info.output, self.classes.names]

    @cached_property
    def network(self) -> Network:
        return self.target.network(self.version.info.output)

    def locate(self, data: OpenSet) -> Ints | None:
        """Where a model of stored answers has each record's, or None for a model that can be asked."""
        if not isinstance(self.target, StoredAnswers):
            return None
        return self.target.locate(data.records, lambda: data.fingerprints(self.feeds[data.dataset.name], self.link))

    def log_probs(self, data: OpenSet, rows: Ints, view: View | None = None) -> Floats:
        feed, version = self.feeds[data.dataset.name], self.version
        # An endpoint's answers can change, so every job asks it again.
        if self.target.remote:
            return self._ask(data, feed, rows, view)
        asked = [data.identity, repr(feed), repr(view), digest(rows)]
        key = signal_key("log-probs", self.device, self.identity, asked, format_name=version.info.format)
        if (found := self.link.cached(key)) is not None:
            self.on_answers(len(rows))
            return found
        self.link.keep(key, found := self._ask(data, feed, rows, view))
        return found

    def _ask(self, data: OpenSet, feed: Feed, rows: Ints, view: View | None) -> Floats:
        kind, classes = self.version.info.output, self.classes.names
        if (located := self.locate(data)) is not None:
            if view is not None or located[rows].min() < 0:
                what = "altered images" if view else f"some records of '{data.dataset.name}'"
                raise UnavailableError(f"{self.version.ref} holds no answer for {what}.")
            return to_log_probs(self.target.predict(located[rows]), kind, classes)
        parts = []
        failure = f"{self.version.ref} fails on the records of '{data.dataset.name}'"
        with explaining(failure, "Check that they are prepared as the model was trained to take them."):
            for part in ask(self.target, data.records, feed, rows, kind, classes, view):
                parts.append(part)
                self.on_answers(len(part))
        return np.concatenate(parts)
