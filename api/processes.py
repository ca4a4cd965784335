"""What each command of the service runs, until `stop` is set."""

import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import uvicorn
from sqlalchemy.exc import ArgumentError, OperationalError

import migrations
from api.app import create_app
from api.deps import Service
from api.hooks.agent import running_agent
from seepage.errors import SeepageError
from store import keys
from store.database import Store
from store.settings import Settings
from workers.broker import celery_app
from workers.launcher import Launcher
from workers.worker import Worker


def administer(settings: Settings, project: str | None = None) -> None:
    """Migrate, and given a project's name, print a new admin key for it."""
    with _migrated(settings) as store:
        if project is not None:
            with store.write() as session:
                key = keys.create_key(session, keys.acting_in(session, project, _operator()), "admin", "admin")
            print(key.secret)


def serve(settings: Settings, launcher: Launcher, stop: threading.Event) -> None:
    with _migrated(settings) as store, _listening(settings) as (listener, url):
        with store.write() as session:
            first = keys.create_first_key(
                session, settings.admin_key.get_secret_value() if settings.admin_key else None
            )
        if first is not None and settings.admin_key is None:
            print(f"Admin key (shown only this once): {first.secret}", flush=True)
        _serve_http(store, launcher, listener, stop, lambda: print(f"Seepage is serving at {url}", flush=True))


def embedded(settings: Settings, launcher: Launcher, stop: threading.Event) -> None:
    """Serve the process that started this one, until it closes our standard input or dies."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()
    with _migrated(settings) as store, _listening(settings) as (listener, url):
        with store.write() as session:
            actor = keys.acting_in(session, keys.DEFAULT_PROJECT, _operator())
            key = keys.create_key(session, actor, "embedded", "admin")
        try:
            _serve_http(store, launcher, listener, stop, lambda: print(url, key.secret, flush=True))
        finally:
            with store.write() as session:
                keys.revoke_key(session, actor, key.id)


def worker(settings: Settings, launcher: Launcher, stop: threading.Event) -> None:
    if settings.broker_url is None:
        raise SeepageError(
            "A separate worker needs SEEPAGE_BROKER_URL. Without a broker, `seepage serve` runs its own."
        )
    with _migrated(settings) as store, Worker(store, launcher, celery_app(settings)) as running:
        _wait(stop, lambda: running.alive)


def _operator() -> str:
    return f"operator {os.environ.get('USER') or os.getuid()}"


@contextmanager
def _migrated(settings: Settings) -> Iterator[Store]:
    try:
        store = Store(settings)
        migrations.upgrade(store.writer)
    except (ArgumentError, OperationalError) as error:
        cause = getattr(error, "orig", "its URL is malformed")
        raise SeepageError(f"The database cannot be opened: {cause}\nCheck SEEPAGE_DATABASE_URL.") from None
    try:
        yield store
    finally:
        store.close()


@contextmanager
def _listening(settings: Settings) -> Iterator[tuple[socket.socket, str]]:
    six = ":" in settings.host
    try:
        listener = socket.create_server(
            (settings.host, settings.port), family=socket.AF_INET6 if six else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise SeepageError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Choose another --port."
        ) from None
    with listener:
        yield listener, f"http://{f'[{settings.host}]' if six else settings.host}:{listener.getsockname()[1]}"


def _serve_http(
    store: Store,
    launcher: Launcher,
    listener: socket.socket,
    stop: threading.Event,
    announce: Callable[[], None],
) -> None:
    broker = celery_app(store.settings)
    app = create_app(service := Service(store, launcher, broker))
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=3)
    )
    serving = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    with ExitStack() as stack:
        own = None if store.settings.broker_url else stack.enter_context(Worker(store, launcher, broker))
        stack.enter_context(running_agent(service))
        serving.start()
        announce()
        _wait(stop, lambda: serving.is_alive() and (own is None or own.alive))
        server.should_exit = True
    serving.join(5)


def _wait(stop: threading.Event, healthy: Callable[[], bool]) -> None:
    while not stop.wait(1):
        if not healthy():
            raise SeepageError("The HTTP server or the queue's consumer has stopped. The log above says why.")
