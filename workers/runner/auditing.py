"""What the runner does for a job: load, choose records, attack, judge, and write the results down."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from attacks.arrays import Hashes, Ints
from attacks.audit import Brief, run_audit
from attacks.pool import RecordSet, select
from models_registry.data.columns import hash_texts
from models_registry.data.opening import open_records
from models_registry.endpoints.journal import Journal
from models_registry.formats.snapshot import save_snapshot
from models_registry.loading import library_versions
from models_registry.matching import match
from seepage.schemas.jobs import SetRole
from seepage.schemas.models import ModelInfo
from seepage.schemas.reports import Provenance, Report, Source
from workers.planning import versions_asked
from workers.runner.inspecting import open_model
from workers.runner.link import Link
from workers.runner.protocol import RECORDS_FILE, SNAPSHOT_FILE, Audit, Audited
from workers.runner.records_file import write_records
from workers.runner.signals import AuditSignals, OpenModel, OpenSet

QUERY_SHARE = 0.7


@dataclass
class _Meter:
    """Progress: most of it by queries answered, and the rest by stages begun."""

    link: Link
    queries: int
    stages: int
    stage: str = "loading"
    answered: int = 0
    begun: int = 0

    def on_answers(self, count: int) -> None:
        self.answered += count
        asked = min(self.answered / self.queries, 1)
        self.link.progress(self.stage, QUERY_SHARE * asked + (1 - QUERY_SHARE) * self.begun / (self.stages + 1))

    def on_stage(self, stage: str) -> None:
        self.stage, self.begun = stage, self.begun + 1
        self.on_answers(0)


def audit(task: Audit, link: Link) -> Audited:
    # TensorFloat-32 would make a GPU's scores differ from a CPU's by more than rounding.
    torch.backends.cudnn.allow_tf32 = False
    meter = _Meter(link, task.plan.queries, len(task.plan.attacks) + 1)
    matched = match([model.version for model in task.models], [("", data.dataset) for data in task.sets])
    earlier, write = link.journal()
    models = [
        OpenModel(
            model.version,
            open_model(model.source, task.device, model.version.info, Journal(model.version.ref, earlier, write)),
            classes,
            feeds,
            task.device,
            link,
            meter.on_answers,
        )
        for model, classes, feeds in zip(task.models, matched.classes, matched.feeds, strict=True)
    ]
    opened = [OpenSet(data.dataset, open_records(data.path, data.dataset.spec)) for data in task.sets]
    roles = [data.role for data in task.sets if data.role is not None]
    prints = [data.fingerprints(models[-1].feeds[data.dataset.name], link) for data in opened]
    sets = [
        _record_set(role, data, fingerprints, models[-1], [models[index] for index in asked])
        for role, data, fingerprints, asked in zip(roles, opened, prints, versions_asked(roles), strict=False)
    ]

    selection = select(sets, limit=task.plan.max_records, seed=task.request.seed)
    signals = AuditSignals(models, opened[: len(sets)], selection.pool)
    brief = Brief(
        attacks=task.plan.attacks,
        classes=models[-1].classes.names,
        versions=[model.version.ref for model in models],
        policy=task.policy,
        seed=task.request.seed,
        has_features="features" in matched.situation.has,
        objections=matched.objections,
        not_tested=task.plan.skipped,
    )
    outcome = run_audit(selection, signals, brief, meter.on_stage)
    snapshot = _snapshot(models, opened, prints, signals, selection.pool.source) if task.request.snapshot else None
    for model in models:
        model.target.confirm_unchanged()

    write_records(Path(RECORDS_FILE), selection, [data.records for data in opened], outcome.scores)
    report = Report(
        **dict(outcome.findings),
        job=task.job,
        model=task.request.model,
        policy=task.policy,
        plan=task.plan,
        provenance=_provenance(task),
    )
    return Audited(report=report, snapshot=snapshot)


def _record_set(
    role: SetRole, data: OpenSet, fingerprints: Hashes, latest: OpenModel, asked: Sequence[OpenModel]
) -> RecordSet:
    labels, subjects, groups = map(data.records.annotations.read, ("label", "subject", "group"))
    located = [found >= 0 for model in asked if (found := model.locate(data)) is not None]
    return RecordSet(
        role=role,
        name=data.dataset.name,
        fingerprints=fingerprints,
        labels=np.array([latest.classes.column_of[value] for value in labels.values])[labels.codes] if labels else None,
        subjects=hash_texts(subjects.values)[subjects.codes] if subjects else None,
        groups=groups.texts() if groups else None,
        answered=np.all(located, axis=0) if located else None,
    )


def _snapshot(
    models: Sequence[OpenModel],
    opened: Sequence[OpenSet],
    prints: Sequence[Hashes],
    signals: AuditSignals,
    source: Ints,
) -> ModelInfo:
    latest, graded = models[-1], source.max() + 1
    keys = [prints[index][signals.rows(index)] for index in range(graded)]
    answers = signals.log_probs(len(models) - 1, np.arange(len(source)))
    for data, fingerprints in zip(opened[graded:], prints[graded:], strict=True):
        keys.append(fingerprints)
        answers.append(latest.log_probs(data, np.arange(len(fingerprints))))
    columns = latest.feeds[opened[0].dataset.name].columns
    return save_snapshot(
        Path(SNAPSHOT_FILE),
        np.concatenate(keys),
        np.concatenate(answers),
        latest.version.info,
        latest.classes.names,
        columns,
    )


def _provenance(task: Audit) -> Provenance:
    models = [
        Source(
            role="model" if model is task.models[-1] else "previous",
            name=model.version.ref,
            sha256=model.version.sha256,
            spec=model.version.spec.model_dump(mode="json", exclude_none=True)
            | {"format": model.version.info.format, "output": model.version.info.output},
        )
        for model in task.models
    ]
    datasets = [
        Source(
            role=data.role,
            name=data.dataset.name,
            sha256=data.dataset.sha256,
            spec=data.dataset.spec.model_dump(mode="json", exclude_none=True),
        )
        for data in task.sets
        if data.role is not None
    ]
    versions = {"python": platform.python_version()}
    for model in task.models:
        versions |= library_versions(model.version.info.format)
    return Provenance(seed=task.request.seed, device=task.device, sources=models + datasets, versions=versions)
