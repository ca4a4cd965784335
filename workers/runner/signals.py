"""Ask each model once. Answers are shared by all attacks, and cached by the hash of all they depend on."""

import hashlib
import itertools
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from attacks.arrays import Floats, Hashes, Ints
from attacks.evidence import View
from attacks.pool import Pool
from models_registry.answers import to_log_probs
from models_registry.classes import Classes, realign
from models_registry.data.records import Records
from models_registry.features import describe
from models_registry.feed import Feed
from models_registry.loading import library_versions
from models_registry.scoring import ask
from models_registry.target import StoredAnswers, Target
from seepage.errors import explaining
from seepage.schemas.datasets import Dataset
from seepage.schemas.models import ModelVersion
from workers.runner.link import Link

FEATURE_BATCH_VALUES = 2**21


def _key(*parts: Any, format_name: str = "") -> str:
    return hashlib.sha256(json.dumps([library_versions(format_name), *parts]).encode()).hexdigest()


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
        key = _key("fingerprints", self.identity)
        if (found := link.cached(key)) is None:
            link.keep(key, found := self.records.fingerprints(feed.columns))
        return found


@dataclass(frozen=True)
class OpenModel:
    version: ModelVersion
    target: Target
    classes: Classes
    feeds: dict[str, Feed]
    device: str
    link: Link
    on_answers: Callable[[int], None]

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
        model = [version.sha256, version.spec.model_dump_json(), version.info.output, self.classes.names]
        asked = [data.identity, repr(feed), repr(view), hashlib.sha256(rows.tobytes()).hexdigest()]
        key = _key("log-probs", self.device, model, asked, format_name=version.info.format)
        if (found := self.link.cached(key)) is not None:
            self.on_answers(len(rows))
            return found
        self.link.keep(key, found := self._ask(data, feed, rows, view))
        return found

    def _ask(self, data: OpenSet, feed: Feed, rows: Ints, view: View | None) -> Floats:
        kind, classes = self.version.info.output, self.classes.names
        if (located := self.locate(data)) is not None:
            return to_log_probs(self.target.predict(located[rows]), kind, classes)
        parts = []
        failure = f"{self.version.ref} fails on the records of '{data.dataset.name}'"
        with explaining(failure, "Check that they are prepared as the model was trained to take them."):
            for part in ask(self.target, data.records, feed, rows, kind, classes, view):
                parts.append(part)
                self.on_answers(len(part))
        return np.concatenate(parts)


class AuditSignals:
    """The `attacks.evidence.Signals` of real models and files."""

    def __init__(self, models: Sequence[OpenModel], sets: Sequence[OpenSet], pool: Pool) -> None:
        self.device = models[-1].device
        self._models, self._sets, self._pool = models, sets, pool
        self._starts = np.searchsorted(pool.source, np.arange(len(sets) + 1))
        self._plain: dict[tuple[int, int], Floats] = {}

    def log_probs(self, version: int, positions: Ints, views: Sequence[View | None] = (None,)) -> list[Floats]:
        model, edges = self._models[version], np.searchsorted(positions, self._starts)
        by_set = [
            (index, positions[first:last])
            for index, (first, last) in enumerate(itertools.pairwise(edges))
            if last > first
        ]
        joined = (
            np.concatenate([self._answers(version, index, part, view) for index, part in by_set]) for view in views
        )
        return [realign(answers, model.classes, self._models[-1].classes) for answers in joined]

    def features(self, positions: Ints) -> Floats:
        return np.asarray(self._features[positions])

    def rows(self, index: int) -> Ints:
        return self._pool.row[self._starts[index] : self._starts[index + 1]]

    def _answers(self, version: int, index: int, positions: Ints, view: View | None) -> Floats:
        model, data = self._models[version], self._sets[index]
        if view is not None:
            return model.log_probs(data, self._pool.row[positions], view)
        if (version, index) not in self._plain:
            self._plain[version, index] = model.log_probs(data, self.rows(index))
        return self._plain[version, index][positions - self._starts[index]]

    @cached_property
    def _features(self) -> Floats:
        """Kept on disk, since the features of small images are as large as the images."""
        model = self._models[-1]
        first = self._sets[0].dataset
        columns, text = model.feeds[first.name].columns, first.info.roles.get("text")
        prose = columns.index(text) if text is not None and text in columns else None
        with tempfile.TemporaryFile() as file:
            for index, data in enumerate(self._sets):
                feed = model.feeds[data.dataset.name]
                size = max(
                    16,
                    FEATURE_BATCH_VALUES // max(int(np.prod(feed.shape or data.dataset.info.shape or 1)), 512),
                )
                for batch in data.records.batches(self.rows(index), size):
                    features = describe(batch, feed, prose)
                    file.write(np.ascontiguousarray(features, dtype=np.float32).data)
            file.flush()
            return np.memmap(file, dtype=np.float32, mode="r", shape=(len(self._pool), features.shape[1]))
