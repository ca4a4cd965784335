"""The schema. A change here needs a migration."""

import secrets
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    func,
    select,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, column_property, mapped_column, relationship


def now() -> datetime:
    return datetime.now(UTC)


def public_id() -> str:
    return secrets.token_hex(12)


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets time zones."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


# SQLite numbers rows only in a column of exactly the type INTEGER.
Serial = Annotated[int, mapped_column(BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)]
Created = Annotated[datetime, mapped_column(default=now)]
ProjectId = Annotated[int, mapped_column(ForeignKey("projects.id"))]
JobId = Annotated[int, mapped_column(ForeignKey("jobs.id"))]
Json = dict[str, Any]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        Json: JSON(none_as_null=True),
        datetime: UtcTime,
        int: BigInteger,
        str: Text,
    }


class ProjectRow(Base):
    __tablename__ = "projects"

    id: Mapped[Serial]
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[Created]


class KeyRow(Base):
    __tablename__ = "keys"

    id: Mapped[Serial]
    public_id: Mapped[str] = mapped_column(unique=True, default=public_id)
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    role: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    created_by: Mapped[str]
    created_at: Mapped[Created]
    revoked_at: Mapped[datetime | None]


class EventRow(Base):
    """Triggers refuse every change but an insert."""

    __tablename__ = "events"
    __table_args__ = (
        Index(None, "project_id", "id"),
        Index(None, "project_id", "subject", "id"),
        Index(None, "project_id", "action", "id"),
    )

    id: Mapped[Serial]
    project_id: Mapped[ProjectId]
    at: Mapped[Created]
    actor: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]
    details: Mapped[Json]
    hash: Mapped[str] = mapped_column(server_default="")


class BlobRow(Base):
    __tablename__ = "blobs"

    project_id: Mapped[ProjectId] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True)
    refs: Mapped[int] = mapped_column(index=True)


class DatasetRow(Base):
    __tablename__ = "datasets"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    id: Mapped[Serial]
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    sha256: Mapped[str]
    size: Mapped[int]
    spec: Mapped[Json]
    info: Mapped[Json]
    created_at: Mapped[Created]


class ModelRow(Base):
    """It outlives its versions, so that a version number is never used twice."""

    __tablename__ = "models"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    id: Mapped[Serial]
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    last_number: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Created]

    if TYPE_CHECKING:
        latest_number: Mapped[int | None]
        """Of the versions that remain. It is defined below them."""


class VersionRow(Base):
    __tablename__ = "model_versions"
    __table_args__ = (UniqueConstraint("model_id", "number"),)

    id: Mapped[Serial]
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"))
    number: Mapped[int]
    sha256: Mapped[str | None]
    size: Mapped[int | None]
    spec: Mapped[Json]
    info: Mapped[Json]
    credentials: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    architecture_id: Mapped[int | None] = mapped_column(ForeignKey("model_versions.id"), index=True)
    snapshot_job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    created_at: Mapped[Created]

    model: Mapped[ModelRow] = relationship(lazy="joined", innerjoin=True)
    architecture: Mapped["VersionRow | None"] = relationship(remote_side="VersionRow.id")

    @property
    def ref(self) -> str:
        return f"{self.model.name}:{self.number}"


ModelRow.latest_number = column_property(
    select(func.max(VersionRow.number))
    .where(VersionRow.model_id == ModelRow.id)
    .correlate_except(VersionRow)
    .scalar_subquery()
)


class PolicyRow(Base):
    __tablename__ = "policies"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    id: Mapped[Serial]
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    policy: Mapped[Json]
    updated_at: Mapped[Created]


class JobRow(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("key_id", "idempotency_key"),
        Index(None, "project_id", "id"),
        Index(None, "status", "project_id", "id"),
        Index(None, "project_id", "verdict", "id"),
        Index(None, "project_id", "model_name", "id"),
        Index(None, "project_id", "model_ref", "id"),
    )

    id: Mapped[Serial]
    public_id: Mapped[str] = mapped_column(unique=True, default=public_id)
    project_id: Mapped[ProjectId]
    key_id: Mapped[int] = mapped_column(ForeignKey("keys.id"))
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str]
    request: Mapped[Json]
    plan: Mapped[Json] = mapped_column(deferred=True)
    wants_gpu: Mapped[bool]
    model_name: Mapped[str] = mapped_column(server_default="")
    model_ref: Mapped[str] = mapped_column(server_default="")

    status: Mapped[str] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    losses: Mapped[int] = mapped_column(server_default="0")
    """Attempts that were lost with their worker, or to an outage."""
    seconds: Mapped[float | None]
    sent_at: Mapped[Created]
    lease_until: Mapped[datetime | None]
    progress: Mapped[Json] = mapped_column(default=dict)

    verdict: Mapped[str | None]
    figures: Mapped[Json | None]
    result: Mapped[Json | None] = mapped_column(deferred=True)
    error: Mapped[str | None]
    created_at: Mapped[Created]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    purged_at: Mapped[datetime | None]


class JobInputRow(Base):
    """A job's link to one model version or one dataset, which deletion follows."""

    __tablename__ = "job_inputs"

    id: Mapped[Serial]
    job_id: Mapped[JobId] = mapped_column(index=True)
    version_id: Mapped[int | None] = mapped_column(ForeignKey("model_versions.id"), index=True)
    dataset_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id"), index=True)


class ArtifactRow(Base):
    """A blob that a job made: its per-record scores, or a signal named by the hash of what it depends on."""

    __tablename__ = "artifacts"

    job_id: Mapped[JobId] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    sha256: Mapped[str]


class JournalRow(Base):
    """An endpoint's reply, kept until the job ends so that another attempt need not ask again."""

    __tablename__ = "journal"

    id: Mapped[Serial]
    job_id: Mapped[JobId] = mapped_column(index=True)
    entry: Mapped[str]


class ShardRow(Base):
    """A piece of a running job that any worker of its queue may do. The row goes when its artifact is published."""

    __tablename__ = "shards"

    job_id: Mapped[JobId] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    holder: Mapped[str | None]
    lease_until: Mapped[Created]


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    protections: Mapped[Json]
    seen_at: Mapped[datetime]


class HookRow(Base):
    __tablename__ = "hooks"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    id: Mapped[Serial]
    public_id: Mapped[str] = mapped_column(unique=True, default=public_id)
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    settings: Mapped[Json]
    sealed: Mapped[str]
    key_id: Mapped[int] = mapped_column(ForeignKey("keys.id"))
    """The key that its jobs are submitted under. Nobody knows its secret."""
    service_url: Mapped[str]
    since: Mapped[int]
    """Versions made up to this time, by the registry's own clock, are older than the hook."""
    poll_at: Mapped[Created]
    lease_until: Mapped[Created]
    error: Mapped[str | None]
    created_at: Mapped[Created]


class PullRow(Base):
    """A registry's version. The constraint is what makes a repeated delivery harmless."""

    __tablename__ = "pulls"
    __table_args__ = (UniqueConstraint("hook_id", "version", "made"), Index(None, "state", "hook_id"))

    id: Mapped[Serial]
    hook_id: Mapped[int] = mapped_column(ForeignKey("hooks.id"))
    version: Mapped[str]
    made: Mapped[int]
    """By the registry's clock, since a deleted model's numbers are used again. 0 where it does not say."""
    sealed: Mapped[str]
    """Where the model is, which may be a signed URL."""
    wanted: Mapped[Json]
    """The datasets that the version names."""
    state: Mapped[str] = mapped_column(default="waiting")
    round: Mapped[int] = mapped_column(default=0)
    """It rises when the version names other datasets, and so is audited again."""
    failures: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[Created]
    model: Mapped[str | None]
    members: Mapped[str | None]
    job: Mapped[str | None]
    note: Mapped[str | None]
    created_at: Mapped[Created]


class CallbackRow(Base):
    __tablename__ = "callbacks"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    id: Mapped[Serial]
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    host: Mapped[str]
    model: Mapped[str | None]
    sealed: Mapped[str]
    service_url: Mapped[str]
    active: Mapped[bool]
    error: Mapped[str | None]
    created_at: Mapped[Created]


class OutboxRow(Base):
    """A callback that is still owed. It is written in the transaction that ends the job."""

    __tablename__ = "outbox"

    id: Mapped[Serial]
    public_id: Mapped[str] = mapped_column(default=public_id)
    callback_id: Mapped[int] = mapped_column(ForeignKey("callbacks.id"), index=True)
    body: Mapped[Json]
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[Created] = mapped_column(index=True)
