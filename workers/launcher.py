"""Start runners and talk to them."""

import json
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import structlog

from seepage.errors import Fault, InputError, SeepageError
from store.settings import Settings
from workers.forking import Zygote
from workers.relay import relay_to
from workers.runner.protocol import MOST_MESSAGE_BYTES, Message, Order, Task, model_sources

MOST_AT_ONCE = 1000

log = structlog.get_logger()


class RunnerCrashError(SeepageError):
    """The runner ended without an answer. Another attempt may do better."""


class Run:
    """The service's end of one runner."""

    def __init__(self, channel: socket.socket, leash: socket.socket, seconds: float) -> None:
        self._channel, self._leash, self._seconds = Connection(channel.detach()), leash, seconds

    def send(self, payload: bytes) -> None:
        with suppress(OSError):  # If the runner is gone, `receive` says why.
            self._channel.send_bytes(payload)

    def receive(self, timeout: float | None) -> Iterator[Message]:
        """The messages that have come, after waiting up to `timeout` for one. A runner's failure is raised."""
        for _ in range(MOST_AT_ONCE):
            try:
                if not self._channel.poll(timeout):
                    return
                message = Message.model_validate_json(self._channel.recv_bytes(MOST_MESSAGE_BYTES))
            except (EOFError, OSError, ValueError):
                raise self._death() from None
            if message.refusal is not None:
                raise InputError(*(Fault(*fault) for fault in message.refusal))
            if message.crash is not None:
                log.warning("runner broke", trace=message.trace[:500])
                raise (OSError if message.outage else RunnerCrashError)(message.crash)
            yield message
            if message.result is not None:
                return
            timeout = 0

    def stop(self) -> dict[str, Any]:
        """Have the keeper kill the runner, and return how it ended."""
        self._channel.close()
        with suppress(OSError, ValueError), self._leash:
            self._leash.settimeout(5)
            with suppress(OSError):
                self._leash.shutdown(socket.SHUT_WR)
            return json.loads(self._leash.recv(1024))
        return {}

    def _death(self) -> SeepageError:
        ending = self.stop()
        if ending.get("in_time") is False:
            return InputError(
                f"The work took longer than its limit of {self._seconds:g} seconds. Use fewer records, or raise "
                "SEEPAGE_JOB_SECONDS or SEEPAGE_REGISTRATION_SECONDS."
            )
        if ending.get("status", 0) < 0:
            name = signal.Signals(-ending["status"]).name
            return RunnerCrashError(f"The runner was ended by {name}: it ran out of memory, or a file crashed it.")
        return RunnerCrashError("The runner ended without an answer. It may have run out of memory.")


class Launcher:
    def __init__(self, settings: Settings, zygote: Zygote) -> None:
        self._settings, self._zygote = settings, zygote

    @contextmanager
    def start(self, task: Task, folder: Path, seconds: float, formats: Sequence[str] = ()) -> Iterator[Run]:
        """A runner that works in `folder`, and is dead when the block ends."""
        with ExitStack() as stack:
            for source in model_sources(task):
                if source.spec.endpoint is not None:
                    source.relay = stack.enter_context(relay_to(str(source.spec.endpoint.url), self._settings))
            (channel, their_channel), (leash, their_leash) = socket.socketpair(), socket.socketpair()
            run = Run(channel, leash, seconds)
            stack.callback(run.stop)
            with their_channel, their_leash:
                self._zygote.fork(their_channel, their_leash, seconds, formats)
            run.send(
                Order(task=task, folder=folder, memory_mb=self._settings.runner_memory_mb).model_dump_json().encode()
            )
            yield run

    def ask(self, task: Task, scratch: Path) -> Any:
        """Do a task that needs nothing from the service while it runs."""
        folder = scratch / "runner"
        folder.mkdir()
        with self.start(task, folder, self._settings.registration_seconds) as run:
            return next(run.receive(None)).result
