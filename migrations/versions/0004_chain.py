"""The events' hash chain, and what the metrics and retries need of a job."""

from datetime import UTC
from types import SimpleNamespace

import sqlalchemy as sa
from alembic import op

from seepage.history import chained

revision = "0004"
down_revision = "0003"

BATCH = 5000


def upgrade() -> None:
    op.add_column("jobs", sa.Column("losses", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("seconds", sa.Double))
    op.add_column("events", sa.Column("hash", sa.Text, nullable=False, server_default=""))
    op.create_index("ix_events_project_id_action_id", "events", ["project_id", "action", "id"])
    if op.get_bind().dialect.name == "sqlite":
        trigger = op.get_bind().scalar(sa.text("SELECT sql FROM sqlite_master WHERE name = 'events_no_update'"))
        lift, restore = "DROP TRIGGER events_no_update", str(trigger)
    else:
        lift, restore = (f"ALTER TABLE events {verb} TRIGGER events_append_only" for verb in ("DISABLE", "ENABLE"))
    op.execute(lift)
    _chain_events()
    op.execute(restore)


def _chain_events() -> None:
    plain = ("id", "project_id", "actor", "action", "subject", "hash")
    events = sa.table("events", *map(sa.column, plain), sa.column("at", sa.DateTime), sa.column("details", sa.JSON))
    connection, last = op.get_bind(), 0
    heads: dict[int, str] = {}
    while rows := connection.execute(
        events.select().where(events.c.id > last).order_by(events.c.id).limit(BATCH)
    ).all():
        hashes = []
        for row in rows:
            event = SimpleNamespace(**{**row._mapping, "at": row.at if row.at.tzinfo else row.at.replace(tzinfo=UTC)})
            heads[row.project_id] = chained(heads.get(row.project_id, ""), event)
            hashes.append({"number": row.id, "hash": heads[row.project_id]})
        connection.execute(events.update().where(events.c.id == sa.bindparam("number")), hashes)
        last = rows[-1].id
