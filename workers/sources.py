"""From stored rows to what the planner and the runner are told about them."""

from seepage.schemas.jobs import Plan
from store.blobs import Shelf
from store.credentials import decrypt
from store.datasets import show_dataset
from store.inputs import JobInputs
from store.models import show_version
from store.settings import Settings
from store.tables import DatasetRow, JobRow, VersionRow
from workers.diffusion_planning import plan_diffusion
from workers.offers import Aids
from workers.planning import PlannedData, make_plan
from workers.runner.protocol import (
    Audit,
    AuditedModel,
    AuditedReference,
    AuditedSet,
    Credentials,
    DataSource,
    ModelSource,
)


def model_source(settings: Settings, shelf: Shelf, row: VersionRow) -> ModelSource:
    sealed = row.credentials
    return ModelSource(
        spec=row.spec,
        path=shelf.path(row.sha256) if row.sha256 else None,
        architecture=row.architecture and model_source(settings, shelf, row.architecture),
        credentials=Credentials.model_validate_json(decrypt(settings, sealed) if sealed else "{}"),
    )


def data_source(shelf: Shelf, row: DatasetRow) -> DataSource:
    return DataSource(dataset=show_dataset(row), path=shelf.path(row.sha256))


def plan_job(inputs: JobInputs) -> Plan:
    sets = [PlannedData(named.field, named.role, show_dataset(named.row)) for named in inputs.sets]
    aids = Aids(
        show_version(inputs.base) if inputs.base else None,
        [(show_version(version), show_dataset(members)) for version, members in inputs.references],
        show_version(inputs.embedding) if inputs.embedding else None,
        show_dataset(inputs.earlier) if inputs.earlier else None,
    )
    versions = [show_version(row) for row in inputs.versions]
    plan = plan_diffusion if versions[-1].info.diffusion else make_plan
    return plan(inputs.request, inputs.policy, versions, sets, aids)


def audit_task(
    settings: Settings, shelf: Shelf, job: JobRow, inputs: JobInputs, *, device: str, wanted: list[str] | None
) -> Audit:
    def model(row: VersionRow) -> AuditedModel:
        return AuditedModel(version=show_version(row), source=model_source(settings, shelf, row))

    return Audit(
        job=job.public_id,
        request=inputs.request,
        policy=inputs.policy,
        plan=job.plan,
        device=device,
        models=list(map(model, inputs.versions)),
        sets=[AuditedSet(role=named.role, **dict(data_source(shelf, named.row))) for named in inputs.sets],
        base=model(inputs.base) if inputs.base else None,
        references=[
            AuditedReference(members=data_source(shelf, members), **dict(model(version)))
            for version, members in inputs.references
        ],
        embedding=model(inputs.embedding) if inputs.embedding else None,
        earlier=data_source(shelf, inputs.earlier) if inputs.earlier else None,
        wanted=wanted,
    )
