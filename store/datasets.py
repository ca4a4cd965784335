"""Datasets: a name is bound to its bytes until it is deleted."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from seepage.errors import Fault
from seepage.schemas.datasets import Dataset, DatasetInfo, DatasetSpec
from store.blobs import Blobs, Staged
from store.database import lock_project
from store.errors import ConflictError, NotFoundError
from store.events import Actor, record
from store.tables import DatasetRow


def show_dataset(row: DatasetRow) -> Dataset:
    return Dataset.model_validate(row, from_attributes=True)


def _named(session: Session, project_id: int, name: str) -> DatasetRow | None:
    return session.scalar(select(DatasetRow).where(DatasetRow.project_id == project_id, DatasetRow.name == name))


def find_dataset(session: Session, project_id: int, name: str) -> DatasetRow:
    if (row := _named(session, project_id, name)) is None:
        raise NotFoundError(f"There is no dataset '{name}'. Register it, or see the names at /v1/datasets.")
    return row


def newest_datasets(session: Session, project_id: int, most: int) -> list[str]:
    names = select(DatasetRow.name).where(DatasetRow.project_id == project_id)
    return list(session.scalars(names.order_by(DatasetRow.id.desc()).limit(most)))


def same_dataset(session: Session, project_id: int, name: str, sha256: str, spec: DatasetSpec) -> Dataset | None:
    """The dataset of this name if it is the same one, and None if the name is free."""
    if (row := _named(session, project_id, name)) is None:
        return None
    existing = show_dataset(row)
    if (existing.sha256, existing.spec) != (sha256, spec):
        message = f"'{name}' is registered with other contents or settings. Choose a new name, or delete it first."
        raise ConflictError(Fault("name", message))
    return existing


def add_dataset(
    session: Session,
    blobs: Blobs,
    actor: Actor,
    name: str,
    staged: Staged,
    spec: DatasetSpec,
    info: DatasetInfo,
) -> Dataset:
    lock_project(session, actor.project_id)
    if existing := same_dataset(session, actor.project_id, name, staged.sha256, spec):
        return existing
    row = DatasetRow(
        project_id=actor.project_id,
        name=name,
        sha256=staged.sha256,
        size=staged.size,
        spec=spec.model_dump(mode="json"),
        info=info.model_dump(mode="json"),
    )
    session.add(row)
    record(session, actor, "dataset.registered", f"datasets/{name}", sha256=staged.sha256, records=info.records)
    blobs.add(session, actor.project_id, staged)
    return show_dataset(row)
