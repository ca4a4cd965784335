"""What each command of the service runs, until `stop` is set."""

import logging
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn
from pydantic import ValidationError
from sqlalchemy.exc import ArgumentError, OperationalError

import migrations
from api.app import create_app
from api.deps import Service
from api.hooks.agent import running_agent
from seepage.errors import SeepageError
from store import keys
from store.database import Store
from store.logs import configure_logging
from store.settings import Settings
from workers.broker import celery_app
from workers.forking import Zygote
from workers.launcher import Launcher
from workers.worker import Worker


def administer(project: str | None = None) -> None:
    """Migrate, and given a project's name, print a new admin key for it."""
    with _migrated(_configured()) as store:
        if project is not None:
            with store.write() as session:
                key = keys.create_key(session, keys.acting_in(session, project, _operator()), "admin", "admin")
            print(key.secret)


def serve(zygote: Zygote, stop: threading.Event) -> None:
    settings = _configured()
    with _migrated(settings) as store, _listening(settings) as (listener, url):
        with store.write() as session:
            first = keys.create_first_key(
                session, settings.admin_key.get_secret_value() if settings.admin_key else None
            )
        if first is not None and settings.admin_key is None:
            print(f"Admin key (shown only this once): {first.secret}", flush=True)
        _serve_http(store, zygote, listener, stop, lambda: print(f"Seepage is serving at {url}", flush=True)).join(5)


def embedded(zygote: Zygote, stop: threading.Event) -> None:
    """Serve the process that started this one, until it closes our standard input or dies."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()
    with _private() as settings, _migrated(settings) as store, _listening(settings) as (listener, url):
        with store.write() as session:
            actor = keys.acting_in(session, keys.DEFAULT_PROJECT, _operator())
            key = keys.create_key(session, actor, "embedded", "admin")
        try:
            _serve_http(store, zygote, listener, stop, lambda: print(url, key.secret, flush=True))
        finally:
            with store.write() as session:
                keys.revoke_key(session, actor, key.id)


def worker(zygote: Zygote, stop: threading.Event) -> None:
    if (settings := _configured()).broker_url is None:
        raise SeepageError(
            "A separate worker needs SEEPAGE_BROKER_URL. Without a broker, `seepage serve` runs its own."
        )
    with _migrated(settings) as store, Worker(store, Launcher(settings, zygote), celery_app(settings)) as running:
        _wait(stop, lambda: running.alive)


def _configured(log_level: int = logging.INFO) -> Settings:
    configure_logging(log_level)
    try:
        return Settings()
    except ValidationError as error:
        faults = (f"SEEPAGE_{str(item['loc'][0]).upper()}: {item['msg']}." for item in error.errors())
        raise SeepageError("\n".join(faults)) from None


@contextmanager
def _private() -> Iterator[Settings]:
    """For an embedded service, which keeps nothing unless a data folder is set."""
    settings = _configured(logging.WARNING).model_copy(update={"broker_url": None, "host": "127.0.0.1", "port": 0})
    if "data_dir" in settings.model_fields_set:
        yield settings
        return
    with tempfile.TemporaryDirectory(prefix="seepage-", ignore_cleanup_errors=True) as folder:
        yield settings.model_copy(update={"data_dir": Path(folder), "database_url": None})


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
    zygote: Zygote,
    listener: socket.socket,
    stop: threading.Event,
    announce: Callable[[], None],
) -> threading.Thread:
    """Returns the server's thread, which ends once it has answered the requests in flight."""
    launcher, broker = Launcher(store.settings, zygote), celery_app(store.settings)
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
    return serving


def _wait(stop: threading.Event, healthy: Callable[[], bool]) -> None:
    while not stop.wait(1):
        if not healthy():
            raise SeepageError("The HTTP server or the queue's consumer has stopped. The log above says why.")
