"""What the runner does for a job: load, choose records, attack, judge, and write the results down."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from attacks.audit import run_audit
from attacks.brief import Brief
from attacks.catalogue import planned
from models_registry.formats.snapshot import save_snapshot
from models_registry.loading import library_versions
from seepage.errors import InputError
from seepage.schemas.jobs import Omission, Plan, Tally
from seepage.schemas.models import ModelInfo
from seepage.schemas.reports import Provenance, Report, Source
from workers.runner.diffusion.auditing import Watchers, audit_diffusion, help_extract
from workers.runner.link import Link
from workers.runner.opening import Opener
from workers.runner.protocol import RECORDS_FILE, SNAPSHOT_FILE, Audit, Audited, DataSource
from workers.runner.records_file import write_records
from workers.runner.references import AuditSignals

QUERY_SHARE, REFERENCE_SHARE = 0.7, 0.9


@dataclass
class _Meter:
    """Progress: most of it by reference models, most of the rest by queries answered, and then by stages begun."""

    link: Link
    plan: Plan
    stage: str = "loading"
    references: int = 0
    answered: int = 0
    begun: int = 0
    found: dict[str, Tally] = field(default_factory=dict)

    def on_answers(self, count: int) -> None:
        self.answered += count
        asked, staged = min(self.answered / self.plan.queries, 1), self.begun / (len(self.plan.attacks) + 2)
        done = QUERY_SHARE * asked + (1 - QUERY_SHARE) * staged
        if models := self.plan.references + self.plan.rehearses_update:
            done = REFERENCE_SHARE * self.references / models + (1 - REFERENCE_SHARE) * done
        self.link.progress(self.stage, done, self.found)

    def on_reference(self) -> None:
        self.stage, self.references = "references", self.references + 1
        self.on_answers(0)

    def on_stage(self, stage: str) -> None:
        self.stage, self.begun = stage, self.begun + 1
        self.on_answers(0)


def help_with(task: Audit, link: Link) -> bool:
    opener = _open(task, link, lambda count: None)
    if task.models[-1].version.info.diffusion:
        help_extract(opener)
    else:
        AuditSignals(opener).make_ready(lambda: None)
    return True


def _open(task: Audit, link: Link, on_answers: Callable[[int], None]) -> Opener:
    # TensorFloat-32 would make a GPU's scores differ from a CPU's by more than rounding.
    torch.backends.cudnn.allow_tf32 = False
    opener = Opener(task, link, on_answers)
    return Opener(_without_update(task), link, on_answers) if opener.adds_nothing else opener


def _without_update(task: Audit) -> Audit:
    reason = "Every member trained the previous version too, so the update added no record."
    dropped = [choice for choice in task.plan.attacks if "updates" in planned(choice)[0].needs]
    if len(dropped) == len(task.plan.attacks):
        raise InputError(f"{reason} Audit the model alone.")
    kept = {
        "attacks": [choice for choice in task.plan.attacks if choice not in dropped],
        "skipped": [*(Omission(name=choice.name, reason=reason) for choice in dropped), *task.plan.skipped],
        "sets": [part for part in task.plan.sets if part.role != "added"],
    }
    sets = [data for data in task.sets if data.role != "added"]
    return task.model_copy(update={"plan": task.plan.model_copy(update=kept), "models": task.models[-1:], "sets": sets})


def audit(task: Audit, link: Link) -> Audited:
    meter = _Meter(link, task.plan)
    opener = _open(task, link, meter.on_answers)
    task, models, matched, snapshot = opener.task, opener.models, opener.matched, None
    brief = Brief(
        attacks=task.plan.attacks,
        classes=models[-1].classes.names,
        versions=[model.version.ref for model in models],
        policy=task.policy,
        seed=task.request.seed,
        has_features="features" in matched.situation.has,
        objections=matched.objections,
        not_tested=task.plan.skipped,
        by_default=not task.request.attacks,
    )
    if models[-1].version.info.diffusion:
        outcome = audit_diffusion(opener, brief, Watchers(meter.on_stage, meter.found.__setitem__))
    else:
        signals = AuditSignals(opener)
        signals.make_ready(meter.on_reference)
        outcome = run_audit(opener.selection, signals, brief, meter.on_stage)
        snapshot = _snapshot(opener, signals) if task.request.snapshot else None
    for model in models:
        model.target.confirm_unchanged()

    if task.request.non_members:
        write_records(Path(RECORDS_FILE), opener.selection, [data.records for data in opener.sets], outcome)
    else:
        Path(RECORDS_FILE).write_text("set,row,label\n")
    report = Report(
        **dict(outcome.findings),
        job=task.job,
        model=task.request.model,
        policy=task.policy,
        plan=task.plan,
        provenance=_provenance(task),
    )
    return Audited(report=report, snapshot=snapshot)


def _snapshot(opener: Opener, signals: AuditSignals) -> ModelInfo:
    models, opened, prints = opener.models, opener.sets, opener.prints
    latest, graded = models[-1], len(opener.graded_sets)
    keys = [prints[index][signals.rows(index)] for index in range(graded)]
    answers = signals.log_probs(len(models) - 1, np.arange(len(signals.pool)))
    for data, fingerprints in zip(opened[graded:], prints[graded:], strict=True):
        keys.append(fingerprints)
        answers.append(latest.log_probs(data, np.arange(len(fingerprints))))
    return save_snapshot(
        Path(SNAPSHOT_FILE),
        np.concatenate(keys),
        np.concatenate(answers),
        latest.version.info,
        latest.classes.names,
        signals.feed.columns,
    )


def _provenance(task: Audit) -> Provenance:
    roles = [
        *["previous"] * (len(task.models) - 1),
        "model",
        *(name for name in ("base", "embedding") if getattr(task, name)),
    ]
    models = [
        Source(
            role=role,
            name=model.version.ref,
            sha256=model.version.sha256,
            spec=model.version.spec.model_dump(mode="json", exclude_none=True)
            | {"format": model.version.info.format, "output": model.version.info.output},
        )
        for model, role in zip(task.every_model, roles + ["reference"] * len(task.references), strict=True)
    ]
    named: list[tuple[DataSource, str | None]] = [(data, data.role) for data in task.sets]
    named += [(reference.members, "reference_members") for reference in task.references]
    named += [(task.earlier, "previous_members")] if task.earlier else []
    datasets = [
        Source(
            role=role,
            name=data.dataset.name,
            sha256=data.dataset.sha256,
            spec=data.dataset.spec.model_dump(mode="json", exclude_none=True),
        )
        for data, role in named
        if role is not None
    ]
    versions = {"python": platform.python_version()}
    for model in task.models:
        versions |= library_versions(model.version.info.format)
    return Provenance(
        seed=task.request.seed,
        device=task.device,
        sources=models + datasets,
        versions=versions,
        recipe=task.request.recipe,
    )
