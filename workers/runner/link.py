"""The runner's end of its channel to the service."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from seepage.schemas.jobs import Progress, Tally
from workers.runner.protocol import JOURNAL_FILE, Message, ShardState

PROGRESS_SECONDS = 0.1


class Link:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._reported = 0.0

    def send(self, message: Message) -> None:
        with self._sending:
            self._connection.send_bytes(message.model_dump_json(exclude_unset=True).encode())

    def progress(self, stage: str, fraction: float, found: Mapping[str, Tally]) -> None:
        if time.monotonic() - self._reported > PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self.send(Message(progress=Progress(stage=stage, fraction=round(fraction, 3), found=found)))

    def cached(self, key: str) -> NDArray[Any] | None:
        self.send(Message(fetch=key))
        return np.load(f"{key}.npy") if self._connection.recv_bytes() == b"found" else None

    def keep(self, key: str, signal: NDArray[Any]) -> None:
        with Path(key).open("wb") as file:
            np.save(file, signal)
        self.send(Message(keep=key))

    def remembered(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        if (found := self.cached(key)) is None:
            self.keep(key, found := compute())
        return found

    def offer(self, keys: list[str]) -> None:
        self.send(Message(offer=keys))

    def claim(self, key: str) -> ShardState:
        self.send(Message(claim=key))
        return cast("ShardState", self._connection.recv_bytes().decode())

    def journal(self) -> tuple[dict[str, Any], Callable[[str, Any], None]]:
        """What earlier attempts of this job wrote down, and the way to add to it."""
        with Path(JOURNAL_FILE).open() as lines:
            earlier = dict(map(json.loads, lines))
        return earlier, lambda key, value: self.send(Message(journal=json.dumps([key, value])))
