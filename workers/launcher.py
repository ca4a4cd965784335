"""Start runners and talk to them. The zygote behind them is started ahead of need, and again if it dies."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import structlog

from seepage.errors import Fault, InputError, SeepageError
from store.settings import Settings
from workers.relay import relay_to
from workers.runner.protocol import MOST_MESSAGE_BYTES, REQUEST_BYTES, Message, Order, Task, model_sources

# The runner inherits no other variable, so no credential reaches it.
INHERITED = (
    "PATH",
    "LANG",
    "LC_",
    "TZ",
    "LD_LIBRARY_PATH",
    "CUDA_",
    "OMP_",
    "MKL_",
    "OPENBLAS_",
    "SSL_CERT_",
)
FIXED = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    # Even joblib's threads need shared memory, which the runner may not touch.
    "JOBLIB_MULTIPROCESSING": "0",
    # Every page is new to a fresh process. Huge pages, and keeping freed ones, save most of the page faults.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{tunable}" for tunable in ("hugetlb=1", f"mmap_threshold={2**25}", f"trim_threshold={2**28}")
    ),
}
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
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._start_zygote()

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
            request = json.dumps({"seconds": seconds, "formats": sorted(set(formats))}).encode()
            with self._lock, their_channel, their_leash:
                if self._zygote.poll() is not None:
                    self._control.close()
                    self._start_zygote()
                socket.send_fds(
                    self._control,
                    [request.ljust(REQUEST_BYTES)],
                    [their_channel.fileno(), their_leash.fileno()],
                )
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

    def close(self) -> None:
        self._control.close()
        self._zygote.kill()
        self._zygote.wait()

    def _start_zygote(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._zygote = subprocess.Popen(
                # -P keeps the working directory, and any `attacks` folder in it, off the import path.
                [sys.executable, "-P", "-m", "workers.runner.zygote", str(theirs.fileno())],
                env={name: value for name, value in os.environ.items() if name.startswith(INHERITED)} | FIXED,
                pass_fds=[theirs.fileno()],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
