"""Forked processes of one thread each.

A small model cannot keep several threads busy, and threads that each train one queue for the interpreter.
`multiprocessing`'s pools need shared memory, which the runner may not touch.
"""

import multiprocessing
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import torch
from threadpoolctl import ThreadpoolController

from seepage.errors import SeepageError


class Crew:
    def __init__(self, tasks: Mapping[str, Callable[[], Any]], size: int) -> None:
        """With a size of 1, tasks run in this process, on all its threads."""
        self._tasks, self._size = tasks, size
        self._idle: list[Connection] = []
        self._running: dict[Connection | None, str] = {}
        self._processes: list[multiprocessing.process.BaseProcess] = []

    def __enter__(self) -> Self:
        # Found here, since a child may not read its own entry of /proc.
        pools, context = ThreadpoolController(), multiprocessing.get_context("fork")
        for _ in range(self._size if self._size > 1 else 0):
            ours, theirs = context.Pipe()
            self._processes.append(context.Process(target=self._serve, args=(theirs, pools)))
            self._processes[-1].start()
            self._idle.append(ours)
            theirs.close()
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def has_room(self) -> bool:
        return len(self._running) < self._size

    def start(self, key: str) -> None:
        member = self._idle.pop() if self._processes else None
        self._running[member] = key
        if member is not None:
            with suppress(ConnectionError):  # `next_result` says why.
                member.send(key)

    def next_result(self) -> tuple[str, Any]:
        if not self._processes:
            key = self._running.pop(None)
            return key, self._tasks[key]()
        member = wait(list(filter(None, self._running)))[0]
        assert isinstance(member, Connection)
        try:
            outcome = member.recv()
        except (EOFError, ConnectionError):
            raise SeepageError("A process of the runner died. It may have run out of memory.") from None
        if isinstance(outcome, Exception):
            raise outcome
        self._idle.append(member)
        return self._running.pop(member), outcome

    def _serve(self, channel: Connection, pools: ThreadpoolController) -> None:
        # A thread pool does not survive a fork, so none may be used.
        torch.set_num_threads(1)
        pools.limit(limits=1)
        # The momentum of an unused weight decays into values that a processor is slow on.
        torch.set_flush_denormal(True)
        while True:
            task = self._tasks[channel.recv()]
            try:
                channel.send(task())
            except Exception as error:
                channel.send(error)
