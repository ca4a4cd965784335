"""Remove what is past its age. Nothing that a running job needs is touched."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Select, select

from store.database import Store, lock_project
from store.deletion import drop_artifacts, purge_job, remove_dataset
from store.events import Actor
from store.jobs import ACTIVE, EXTRACTED, RECORDS
from store.tables import ArtifactRow, DatasetRow, HookRow, JobInputRow, JobRow, now


def tidy(store: Store) -> None:
    settings = store.settings
    if settings.dataset_days:
        _expire_datasets(store, _ago(settings.dataset_days))
    if settings.result_days:
        old = select(JobRow.id).where(JobRow.finished_at < _ago(settings.result_days), JobRow.purged_at.is_(None))
        for job in _found(store, old):
            with store.write() as session:
                row = session.get_one(JobRow, job, with_for_update=True)
                purge_job(session, store.blobs, Actor(row.project_id, "retention"), row)
    # A running job copies a cached signal when it asks for it, and computes one that is gone.
    cached = ArtifactRow.name.not_in((RECORDS, EXTRACTED))
    stale = select(JobRow.id).join(ArtifactRow).where(cached, JobRow.finished_at < _ago(settings.cache_days))
    for job in _found(store, stale.distinct()):
        with store.write() as session:
            drop_artifacts(session, store.blobs, session.get_one(JobRow, job, with_for_update=True), cached)
    store.erase_deleted()


def _expire_datasets(store: Store, cutoff: datetime) -> None:
    """Those that no job has used since, and that no hook names."""
    recent = JobRow.status.in_(ACTIVE) | (JobRow.finished_at >= cutoff)
    used = select(JobInputRow.id).join(JobRow).where(JobInputRow.dataset_id == DatasetRow.id, recent).exists()
    stale = select(DatasetRow).where(DatasetRow.created_at < cutoff, ~used)
    with store.read() as session:
        found = session.scalars(stale).all()
    for dataset in found:
        with store.write() as session:
            lock_project(session, dataset.project_id)
            hooks = session.scalars(select(HookRow.settings).where(HookRow.project_id == dataset.project_id))
            named = any(dataset.name in (hook["members"], hook["non_members"]) for hook in hooks.all())
            if not named and (row := session.scalar(stale.where(DatasetRow.id == dataset.id))):
                remove_dataset(session, store.blobs, Actor(row.project_id, "retention"), row)


def _found(store: Store, query: Select[int]) -> Sequence[int]:
    with store.read() as session:
        return session.scalars(query).all()


def _ago(days: float) -> datetime:
    return now() - timedelta(days=min(days, 36_500))
