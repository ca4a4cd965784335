"""Hooks, callbacks, and the columns by which the dashboard lists jobs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from seepage.schemas.reports import Report

revision = "0003"
down_revision = "0002"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
JSON = sa.JSON(none_as_null=True)


def _table(name: str, owner: str, /, *more: Any, optional: tuple[str, ...] = (), **columns: Any) -> None:
    op.create_table(
        name,
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column(f"{owner}_id", SERIAL, sa.ForeignKey(f"{owner}s.id"), nullable=False),
        *(sa.Column(column, kind, nullable=False) for column, kind in columns.items()),
        *(sa.Column(column, sa.Text) for column in optional),
        *more,
    )


def upgrade() -> None:
    named: dict[str, Any] = {"name": sa.Text, "sealed": sa.Text, "service_url": sa.Text, "created_at": TIME}
    _table(
        "hooks",
        "project",
        sa.Column("key_id", SERIAL, sa.ForeignKey("keys.id"), nullable=False),
        sa.UniqueConstraint("project_id", "name"),
        sa.UniqueConstraint("public_id"),
        optional=("error",),
        public_id=sa.Text,
        settings=JSON,
        since=sa.BigInteger,
        poll_at=TIME,
        lease_until=TIME,
        **named,
    )
    _table(
        "pulls",
        "hook",
        sa.UniqueConstraint("hook_id", "version", "made"),
        sa.Index("ix_pulls_state_hook_id", "state", "hook_id"),
        optional=("model", "members", "job", "note"),
        version=sa.Text,
        made=sa.BigInteger,
        sealed=sa.Text,
        wanted=JSON,
        state=sa.Text,
        round=sa.BigInteger,
        failures=sa.BigInteger,
        due_at=TIME,
        created_at=TIME,
    )
    unique = sa.UniqueConstraint("project_id", "name")
    _table("callbacks", "project", unique, optional=("model", "error"), host=sa.Text, active=sa.Boolean, **named)
    indexes = (sa.Index(f"ix_outbox_{column}", column) for column in ("callback_id", "due_at"))
    _table("outbox", "callback", *indexes, public_id=sa.Text, body=JSON, attempts=sa.BigInteger, due_at=TIME)

    op.add_column("model_versions", sa.Column("idempotency_key", sa.Text))
    op.add_column("jobs", sa.Column("figures", JSON))
    for column in ("model_name", "model_ref"):
        op.add_column("jobs", sa.Column(column, sa.Text, nullable=False, server_default=""))
    _fill_jobs()
    for column in ("verdict", "model_name", "model_ref"):
        op.create_index(f"ix_jobs_project_id_{column}_id", "jobs", ["project_id", column, "id"])


def _fill_jobs() -> None:
    documents = (sa.column(name, JSON) for name in ("request", "result", "figures"))
    jobs, connection = sa.table("jobs", *map(sa.column, ("id", "model_name", "model_ref")), *documents), op.get_bind()
    for number in connection.scalars(sa.select(jobs.c.id)).all():
        request, result = connection.execute(sa.select(jobs.c.request, jobs.c.result).where(jobs.c.id == number)).one()
        figures = result and Report.model_validate(result).figures.model_dump(mode="json")
        filled = {"model_ref": request["model"], "model_name": request["model"].partition(":")[0], "figures": figures}
        connection.execute(jobs.update().where(jobs.c.id == number).values(filled))
