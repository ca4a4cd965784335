"""The API's background work: hooks' turns and callbacks. Leases in the database share it among API processes."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from sqlalchemy import update

from api.deps import Service
from api.hooks.sending import deliver
from api.hooks.turn import Turn
from store import callbacks, hooks
from store.tables import HookRow, now
from workers.surviving import surviving

TICK_SECONDS = 0.5
TURNS_AT_ONCE, DELIVERIES_AT_ONCE = 4, 16


@contextmanager
def running_agent(service: Service) -> Iterator[None]:
    stop = threading.Event()
    threading.Thread(target=Agent(service).run, args=[stop], daemon=True).start()
    try:
        yield
    finally:
        stop.set()


class Agent:
    def __init__(self, service: Service) -> None:
        self._service, self._store = service, service.store
        self._pool = ThreadPoolExecutor(TURNS_AT_ONCE + DELIVERIES_AT_ONCE)
        self._turns: dict[int, Future[None]] = {}
        self._deliveries: list[Future[None]] = []

    def run(self, stop: threading.Event) -> None:
        self._catch_up()
        while not stop.is_set():
            self._service.news.wait(TICK_SECONDS)
            self._service.news.clear()
            self._tick()

    @surviving("background work failed")
    def _catch_up(self) -> None:
        """Webhooks that were sent while the service was down are lost."""
        with self._store.write() as session:
            session.execute(update(HookRow).values(poll_at=now()))

    @surviving("background work failed")
    def _tick(self) -> None:
        ended = [hook for hook, turn in self._turns.items() if turn.done()]
        self._turns = {hook: turn for hook, turn in self._turns.items() if hook not in ended}
        self._deliveries = [delivery for delivery in self._deliveries if not delivery.done()]
        with self._store.write() as session:
            hooks.release(session, ended)
            due = hooks.take_due(session, list(self._turns), TURNS_AT_ONCE - len(self._turns))
        self._turns |= {hook: self._pool.submit(self._turn, hook) for hook in due}
        with self._store.write() as session:
            owed = callbacks.take_due(session, DELIVERIES_AT_ONCE - len(self._deliveries))
        self._deliveries += [self._pool.submit(deliver, self._store, delivery) for delivery in owed]

    @surviving("background work failed")
    def _turn(self, hook: int) -> None:
        with self._store.read() as session:
            row = session.get(HookRow, hook)
        if row is not None:
            Turn(self._service, row).take()
