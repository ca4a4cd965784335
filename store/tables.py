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
    __table_args__ = (Index(None, "project_id", "id"), Index(None, "project_id", "subject", "id"))

    id: Mapped[Serial]
    project_id: Mapped[ProjectId]
    at: Mapped[Created]
    actor: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]
    details: Mapped[Json]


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

    status: Mapped[str] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    sent_at: Mapped[Created]
    lease_until: Mapped[datetime | None]
    progress: Mapped[Json] = mapped_column(default=dict)

    verdict: Mapped[str | None]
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
