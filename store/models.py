"""Models and their immutable, numbered versions."""

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from seepage.errors import Fault, InputError
from seepage.schemas.models import Model, ModelInfo, ModelSpec, ModelVersion
from store.blobs import Blobs, Staged
from store.database import lock_project
from store.errors import NotFoundError
from store.events import Actor, record
from store.tables import ModelRow, VersionRow


def show_version(row: VersionRow) -> ModelVersion:
    return ModelVersion(
        model=row.model.name,
        version=row.number,
        sha256=row.sha256,
        size=row.size,
        spec=row.spec,
        info=row.info,
        created_at=row.created_at,
    )


def show_model(row: ModelRow) -> Model:
    return Model(name=row.name, latest_version=row.latest_number, created_at=row.created_at)


def versions_of(project_id: int, name: str) -> Select[VersionRow]:
    return select(VersionRow).join(ModelRow).where(ModelRow.project_id == project_id, ModelRow.name == name)


def find_version(session: Session, project_id: int, ref: str) -> VersionRow:
    """`ref` is `name:number`, or a bare name for the latest version."""
    name, _, number = ref.partition(":")
    versions = versions_of(project_id, name).order_by(VersionRow.number.desc()).limit(1)
    row = session.scalar(versions.where(VersionRow.number == int(number)) if number else versions)
    if row is None:
        raise NotFoundError(f"There is no model '{ref}'. Register it, or see the names at /v1/models.")
    return row


def newest_versions(session: Session, project_id: int, most: int) -> list[str]:
    refs = select(ModelRow.name, VersionRow.number).join(VersionRow).where(ModelRow.project_id == project_id)
    return [f"{name}:{number}" for name, number in session.execute(refs.order_by(VersionRow.id.desc()).limit(most))]


def replayed_version(
    session: Session, project_id: int, name: str, idempotency_key: str | None, staged: Staged | None, spec: ModelSpec
) -> ModelVersion | None:
    """The version that was already registered under this key."""
    keyed = versions_of(project_id, name).where(VersionRow.idempotency_key == idempotency_key)
    if idempotency_key is None or (row := session.scalar(keyed)) is None:
        return None
    if (row.sha256, show_version(row).spec) != (staged and staged.sha256, spec):
        raise InputError(Fault("Idempotency-Key", "It was used for a different version. Use a new key for each."))
    return show_version(row)


def add_version(
    session: Session,
    blobs: Blobs,
    actor: Actor,
    name: str,
    staged: Staged | None,
    spec: ModelSpec,
    info: ModelInfo,
    *,
    credentials: str | None = None,
    snapshot_job_id: int | None = None,
    idempotency_key: str | None = None,
) -> ModelVersion:
    lock_project(session, actor.project_id)
    if earlier := replayed_version(session, actor.project_id, name, idempotency_key, staged, spec):
        return earlier
    model = session.scalar(select(ModelRow).where(ModelRow.project_id == actor.project_id, ModelRow.name == name))
    model = model or ModelRow(project_id=actor.project_id, name=name, last_number=0)
    architecture = find_version(session, actor.project_id, spec.architecture) if spec.architecture else None
    model.last_number += 1
    row = VersionRow(
        model=model,
        number=model.last_number,
        sha256=staged and staged.sha256,
        size=staged and staged.size,
        spec=spec.model_dump(mode="json"),
        info=info.model_dump(mode="json"),
        credentials=credentials,
        idempotency_key=idempotency_key,
        architecture=architecture,
        snapshot_job_id=snapshot_job_id,
    )
    session.add(row)
    record(
        session,
        actor,
        "model.registered",
        f"models/{name}",
        version=row.number,
        sha256=row.sha256,
        format=info.format,
    )
    session.flush()
    if staged is not None:
        blobs.add(session, actor.project_id, staged)
    return show_version(row)
