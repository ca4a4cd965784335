"""The signals of real models and files. Each model is asked once, and all attacks share its answers."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from attacks.arrays import Floats, Ints
from attacks.corpus import Corpus, StreamedCorpus
from attacks.evidence import View
from attacks.federated.rounds import Run
from attacks.network import Network
from attacks.pool import Pool
from models_registry.classes import realign
from models_registry.data.records import Batch
from models_registry.features import describe
from models_registry.feed import Feed, Picture
from models_registry.preparing import prepare, viewed
from workers.runner.opened import OpenModel, OpenSet, digest

BATCH_VALUES = 2**21
# Records are read again for each pass beyond the first size, and are kept off a GPU beyond the second.
MOST_HELD_BYTES, MOST_RESIDENT_BYTES = 2**28, 2**32


class ModelSignals:
    """All of `attacks.evidence.Signals` but what needs training."""

    def __init__(
        self, models: Sequence[OpenModel], sets: Sequence[OpenSet], asked: Sequence[set[int]], pool: Pool
    ) -> None:
        """`asked` has, for each set, the versions that are planned to answer for all of it."""
        self.device, self.models, self.sets, self.pool, self._asked = models[-1].device, models, sets, pool, asked
        self.feed = models[-1].feeds[sets[0].dataset.name]
        numeric = models[-1].version.info.inputs.kind == "array" and self.feed.shape is not None
        self.input_size = int(np.prod(self.feed.shape or 0)) if numeric else None
        self._starts = np.searchsorted(pool.source, np.arange(len(sets) + 1))
        self._answered: dict[tuple[int, int, str, str], Floats] = {}

    def log_probs(self, version: int, positions: Ints, views: Sequence[View | None] = (None,)) -> list[Floats]:
        model, by_set = self.models[version], self._by_set(positions)
        joined = (
            np.concatenate([self._answers(version, index, part, view) for index, part in by_set]) for view in views
        )
        return [realign(answers, model.classes, self.models[-1].classes) for answers in joined]

    def features(self, positions: Ints) -> Floats:
        return np.asarray(self._features[positions])

    def corpus(self) -> Corpus:
        """For passes in order. Training, which takes records at random, needs `whole_corpus`."""
        streamed = self._streamed
        return streamed if streamed.inputs.nbytes * len(self.pool) > MOST_HELD_BYTES else self.whole_corpus

    def run(self) -> Run:
        recording = self.models[-1].target.recording
        assert recording is not None
        return recording.over(self.models[-1].network)

    def network(self, version: int) -> Network:
        return self.models[version].network

    def rows(self, index: int) -> Ints:
        return self.pool.row[self._starts[index] : self._starts[index + 1]]

    def prepared(self) -> Iterator[Batch]:
        """Every record of the pool, as the audited version is given it."""
        return (prepare(batch, feed, self.models[-1].target) for batch, feed in self._batches())

    @cached_property
    def whole_corpus(self) -> Corpus:
        inputs = torch.from_numpy(on_disk(map(self.models[-1].target.encode, self.prepared())))
        resident = inputs.to(self.device) if inputs.nbytes <= MOST_RESIDENT_BYTES else inputs
        return Corpus(resident, self._streamed.labels, self._streamed.alter)

    @cached_property
    def _streamed(self) -> StreamedCorpus:
        model = self.models[-1]

        def stream(positions: Ints, size: int) -> Iterator[torch.Tensor]:
            for index, own in self._by_set(positions):
                data = self.sets[index]
                for batch in data.records.batches(self.pool.row[own], size):
                    yield torch.tensor(
                        model.target.encode(prepare(batch, model.feeds[data.dataset.name], model.target))
                    )

        first = next(stream(np.arange(1), 1))
        # A model that prepares image files itself chooses their size.
        own = model.target.inputs.kind == "image"
        picture = Picture(first.shape[1], first.shape[2], first.shape[3]) if own else self.feed.picture
        labels = torch.as_tensor(self.pool.label, device=self.device)
        return StreamedCorpus(first, labels, partial(viewed, picture=picture), stream)

    def _by_set(self, positions: Ints) -> list[tuple[int, Ints]]:
        edges = itertools.pairwise(np.searchsorted(positions, self._starts))
        return [(index, positions[first:last]) for index, (first, last) in enumerate(edges) if last > first]

    def _answers(self, version: int, index: int, positions: Ints, view: View | None) -> Floats:
        whole = view is None and version in self._asked[index]
        rows = self.rows(index) if whole else self.pool.row[positions]
        key = version, index, repr(view), "" if whole else digest(rows)
        if key not in self._answered:
            self._answered[key] = self.models[version].log_probs(self.sets[index], rows, view)
        return self._answered[key][positions - self._starts[index]] if whole else self._answered[key]

    @cached_property
    def _features(self) -> Floats:
        columns, text = self.feed.columns, self.sets[0].dataset.info.roles.get("text")
        prose = columns.index(text) if text is not None and text in columns else None
        return on_disk(describe(batch, feed, prose).astype(np.float32, copy=False) for batch, feed in self._batches())

    def _batches(self) -> Iterator[tuple[Batch, Feed]]:
        for index, data in enumerate(self.sets):
            feed = self.models[-1].feeds[data.dataset.name]
            size = max(16, BATCH_VALUES // max(int(np.prod(feed.shape or data.dataset.info.shape or 1)), 512))
            yield from ((batch, feed) for batch in data.records.batches(self.rows(index), size))


def on_disk(batches: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """The batches joined, in a file that the kernel keeps in memory only as far as there is room."""
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            file.write(np.ascontiguousarray(batch).data)
        file.flush()
        # A writable mapping that is shared does not count against the runner's memory, and torch wants one.
        return np.memmap(file, dtype=batch.dtype, mode="r+").reshape(-1, *batch.shape[1:])
