"""Connections and transactions, alike on SQLite and Postgres."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url, select
from sqlalchemy.orm import Session

from store.blobs import Blobs, Staged, key_of
from store.events import write_events
from store.settings import Settings
from store.tables import ProjectRow

# For reading, and as many for writing. Postgres allows 100 connections by default.
POOL = 10
# Notice within a minute a server that vanished without closing its connections.
KEEPALIVE = {"keepalives_idle": 20, "keepalives_interval": 10, "keepalives_count": 3, "tcp_user_timeout": 50_000}


class Store:
    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.settings = settings
        self.blobs = Blobs(settings)
        self._reader, self.writer = _connect(settings)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self._reader) as session:
            yield session

    def connect(self) -> Connection:
        """For reading, where a session would cost more than the query."""
        return self._reader.connect()

    @contextmanager
    def write(self) -> Iterator[Session]:
        with Session(self.writer, expire_on_commit=False) as session, session.begin():
            yield session
            write_events(session)

    def stage(self, project_id: int, staged: Staged) -> Staged:
        """Call it before the transaction that adds the file.

        Storage is never searched for files without a row: they may belong to another database.
        """
        self.blobs.volume.send_ahead(key_of(project_id, staged.sha256), staged.path)
        with self.write() as session:
            self.blobs.expect(session, project_id, staged)
        return staged

    def collect_blobs(self) -> None:
        while True:
            with self.write() as session:
                if not self.blobs.collect(session):
                    return

    def erase_deleted(self) -> None:
        """Remove unused blobs now, and the copies of deleted rows that SQLite's log still holds."""
        self.collect_blobs()
        if self._reader.dialect.name == "sqlite":
            with closing(self._reader.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._reader.dispose()
        self.writer.dispose()


def lock_project(session: Session, project_id: int, *, shared: bool = False) -> None:
    """Registration and deletion take this lock alone. Whatever relies on an object staying takes it shared.

    It is always the first lock of a transaction. SQLite needs none, having one writer at a time.
    """
    project = select(ProjectRow.id).where(ProjectRow.id == project_id)
    session.execute(project.with_for_update(read=True) if shared else project.with_for_update(key_share=True))


def _connect(settings: Settings) -> tuple[Engine, Engine]:
    """One engine for reading and one for writing."""
    url = URL.create("sqlite", database=str(settings.data_dir / "seepage.db"))
    if settings.database_url is not None:
        url = make_url(settings.database_url.get_secret_value())
    # Parameters are hidden so that no stored value reaches a log in an error's text.
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": POOL, "max_overflow": 0}
    if url.get_backend_name() != "sqlite":
        url = url.set(drivername="postgresql+psycopg")
        options |= {"pool_pre_ping": True, "connect_args": {"connect_timeout": 5, **KEEPALIVE}}
        writer = create_engine(url, **options)

        @event.listens_for(writer, "connect")
        def limit_idling(connection: Any, _: Any) -> None:
            # A process that freezes inside a transaction would otherwise hold its locks for ever.
            connection.execute(f"SET idle_in_transaction_session_timeout = {int(settings.lease_seconds * 1000)}")
            connection.commit()

        # Each statement sees the latest commits either way, and a read then takes one round trip.
        return create_engine(url, isolation_level="AUTOCOMMIT", **options), writer

    engine = create_engine(url, connect_args={"timeout": 60, "isolation_level": None}, **options | {"max_overflow": -1})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A transaction that reads before it writes fails at once if it must wait for the lock then.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return engine, engine.execution_options(writes=True)
