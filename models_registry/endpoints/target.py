"""An endpoint as a target: requests overlap within its limits, and a change of model is noticed."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from models_registry.answers import side_by_side
from models_registry.data.records import Batch
from models_registry.endpoints.journal import Journal
from models_registry.endpoints.protocol import find_protocol
from models_registry.endpoints.transport import TooLargeError, Transport
from models_registry.examples import pieces, take
from models_registry.matching import CANARY_SHARE
from models_registry.target import Answer, Target
from seepage.errors import Fault, InputError, explaining
from seepage.schemas.datasets import DatasetInfo
from seepage.schemas.models import ModelInfo, ModelSpec

# Registration is interactive, so it gives up on a broken endpoint sooner than a job does.
TRIES_IN_JOB, TRIES_AT_REGISTRATION = 8, 3
CANARY_SECONDS = 30
# A probability that moves by more, beyond the noise seen at registration, shows another model.
DRIFT = 2e-3
CHANGED = (
    "The endpoint's model changed during the audit, so its answers come from more than one model. "
    "Audit it again once the rollout is over, or at a URL that pins one version."
)


class EndpointTarget(Target):
    format = "endpoint"
    remote = True
    takes_words = True

    def __init__(
        self,
        spec: ModelSpec,
        relay: Path,
        headers: Mapping[str, str],
        query: str,
        known: ModelInfo | DatasetInfo | None,
        journal: Journal | None,
    ) -> None:
        assert spec.endpoint is not None
        self._endpoint, self._journal = spec.endpoint, journal
        self._info = known if isinstance(known, ModelInfo) else None
        self._transport = Transport(
            spec.endpoint, relay, headers, query, TRIES_IN_JOB if journal else TRIES_AT_REGISTRATION
        )
        with explaining("The endpoint's description of itself cannot be read", "Check its URL and `protocol`."):
            self._protocol = find_protocol(spec.endpoint)(spec.endpoint, spec.output_name, self._transport)
            inputs = self._info.inputs if self._info else spec.inputs or self._protocol.described_inputs()
        if inputs is None and isinstance(known, DatasetInfo):
            inputs = self._protocol.inputs_like(known)
        if inputs is None:
            raise InputError(
                Fault(
                    "inputs",
                    "The endpoint does not say what it takes. Declare it, as in "
                    '{"kind": "array", "shape": [3, 32, 32]}, or name a `sample` of arrays, rows or texts.',
                )
            )
        self.inputs = inputs
        self._canary_budget = int(spec.endpoint.query_budget * CANARY_SHARE)
        limit = self._protocol.batch_limit(inputs) or spec.endpoint.batch_size
        self._size = self._accepted_size = max(min(limit, self._canary_budget // 4), 1)
        self._canary: tuple[Batch, Answer] | None = None
        self._checked = time.monotonic()
        self._version: str | None = None
        self._lock = threading.Lock()

    def batch_size(self, shape: Sequence[int] | None) -> int:
        return self._size * max(super().batch_size(shape) // self._size // 32, 1)

    def predict(self, batch: Batch) -> Answer:
        return _joined([self._ask(part) for part in pieces(batch, self._size)])

    def answers(self, batches: Iterable[Batch]) -> Iterator[Answer]:
        waiting: deque[tuple[Batch, Future[Answer]]] = deque()
        pool = ThreadPoolExecutor(self._endpoint.concurrency)
        try:
            for part in (part for batch in batches for part in pieces(batch, self._size)):
                # Encoded here, ahead of its turn, so that a request's slot is spent only on waiting.
                waiting.append((part, pool.submit(self._ask, part, self._protocol.encode(part))))
                # More are queued than can be in flight, so that one slow reply does not idle the rest.
                if len(waiting) >= 4 * self._endpoint.concurrency:
                    yield self._collect(*waiting.popleft())
            while waiting:
                yield self._collect(*waiting.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def confirm_unchanged(self) -> None:
        """Ask the job's first question again."""
        if self._canary is None or self._info is None:
            return
        batch, first = self._canary
        self._canary_budget -= len(batch)
        before, now = side_by_side(self._info, first, self._ask(batch, afresh=True))
        if np.abs(before - now).max() > DRIFT + 4 * self._info.noise:
            raise InputError(CHANGED)
        self._checked = time.monotonic()

    def _collect(self, batch: Batch, pending: Future[Answer]) -> Answer:
        answer = pending.result()
        self._canary = self._canary or (batch, answer)
        # A model that is rolled out and back again would escape a check made only at the end.
        if time.monotonic() - self._checked > CANARY_SECONDS and self._canary_budget >= 2 * self._size:
            self.confirm_unchanged()
        return answer

    def _ask(
        self, batch: Batch, encoded: tuple[bytes, dict[str, str]] | None = None, *, afresh: bool = False
    ) -> Answer:
        content, headers = encoded or self._protocol.encode(batch)
        journal = None if afresh else self._journal
        answer = journal.recall(content) if journal else None
        if answer is None and len(batch) <= self._accepted_size:
            try:
                answer = self._send(content, headers, len(batch))
            except TooLargeError:
                if len(batch) == 1:
                    raise InputError("The endpoint refuses even one record as too large. Raise its limit.") from None
                self._accepted_size = min(self._accepted_size, (len(batch) + 1) // 2)
            else:
                if journal:
                    journal.note(content, answer)
        if answer is not None:
            return answer
        # Always into the same halves, so that another attempt finds them in the journal.
        middle = (len(batch) + 1) // 2
        return _joined([self._ask(take(batch, half), afresh=afresh) for half in (slice(middle), slice(middle, None))])

    def _send(self, content: bytes, headers: Mapping[str, str], records: int) -> Answer:
        reply = self._transport.post(self._protocol.url, content, headers)
        remedy = "Check the endpoint's `protocol`, `mapping` and `output_name`."
        with explaining("The endpoint's reply cannot be read", remedy):
            answer, version = self._protocol.decode(reply, records)
            if len(answer) != records:
                raise InputError(f"The endpoint gave {len(answer)} answers for {records} records. {remedy}")
        with self._lock:
            self._version = self._version or version
            if version not in (None, self._version):
                raise InputError(CHANGED)
        return answer


def _joined(answers: list[Answer]) -> Answer:
    if isinstance(answers[0], list):
        return [named for answer in answers for named in answer]
    return np.concatenate(answers)  # type: ignore[arg-type]
