"""A job's plan, made from what registration recorded. It is the dry run, and the check at submission."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attacks.catalogue import planned
from attacks.planning import choose_attacks, demand_of, extra_queries, foreseen_objections
from attacks.selection import rare_quota
from models_registry.matching import CANARY_SHARE, has_weights, match
from seepage.errors import Fault, InputError
from seepage.schemas.datasets import Dataset
from seepage.schemas.jobs import UPDATE_ROLES, AttackChoice, JobRequest, Omission, Plan, PlannedSet, SetRole, Transfer
from seepage.schemas.models import ModelVersion
from seepage.schemas.policies import Policy
from seepage.schemas.recipes import NetworkRecipe
from seepage.schemas.reports import Reason
from workers.offers import Aids, with_references

DEFAULT_RECORDS = 50_000
# The default sample shrinks so that a set's log-probabilities hold at most this many values.
DEFAULT_VALUES = 10_000_000
# A training step costs about this many forward passes.
TRAINING_COST = 3


@dataclass(frozen=True)
class PlannedData:
    field: str
    role: SetRole | None
    dataset: Dataset

    def sampled(self, limit: int) -> int:
        info = self.dataset.info
        if self.role is None or info.records <= limit:
            return info.records
        counts = np.array(list((info.labels or {"": info.records}).values()))
        return limit + int((rare_quota(counts, limit) - counts * limit / info.records).clip(min=0).sum())

    def planned(self, limit: int) -> PlannedSet:
        return PlannedSet(
            role=self.role, dataset=self.dataset.name, records=self.dataset.info.records, sampled=self.sampled(limit)
        )

    def independent(self, limit: int) -> int:
        info = self.dataset.info
        return min(info.records, limit, info.subjects or limit)


def versions_asked(roles: Sequence[SetRole | None], *, whole_chain: bool = False) -> list[set[int]]:
    """For each set, the versions that answer for all of it."""
    changes = [role in UPDATE_ROLES for role in roles]
    latest = sum(changes)
    asked: list[set[int]] = []
    for position, (role, changed) in enumerate(zip(roles, changes, strict=True)):
        if role == "non_member" or (changed and whole_chain):
            asked.append(set(range(latest + 1)))
        elif changed:
            update = sum(changes[:position])
            asked.append({update, update + 1} | (set() if "member" in roles else {latest}))
        else:
            asked.append({latest})
    return asked


def wants_gpu(versions: Sequence[ModelVersion]) -> bool:
    return any(version.info.differentiable or version.info.diffusion for version in versions)


def make_plan(
    request: JobRequest, policy: Policy, versions: Sequence[ModelVersion], sets: Sequence[PlannedData], aids: Aids
) -> Plan:
    _refuse_misfits(request, versions)
    refuse_repeats(request, versions, sets)
    datasets = [(data.field, data.dataset) for data in sets]
    matched = match(versions, datasets)
    limit = request.max_records or min(DEFAULT_RECORDS, max(DEFAULT_VALUES // len(matched.classes[-1].names), 5000))
    situation = with_references(matched.situation, request, versions, datasets, aids, limit)
    attacks, skipped = choose_attacks(request.attacks, situation, policy)
    demand = demand_of(attacks)
    if request.members is None:
        skipped.append(Omission(name="earlier training records", reason="The job named no `members`."))

    if has_weights(versions[-1]) and versions[-1].info.inputs.kind in ("text", "image") and aids.base is None:
        reason = "If the model was fine-tuned, name what it started from as `base`. Its weights then show far more."
        skipped.append(Omission(name="change from a base model", reason=reason))
    while over := _over_budget(versions, _queries(sets, attacks, len(versions), limit)):
        if limit <= 10:
            raise InputError(
                Fault(
                    "model",
                    f"The query budget of {over} is too small for any audit of these datasets. Raise it.",
                )
            )
        limit = int(limit * 0.95)
    queries = _queries(sets, attacks, len(versions), limit)

    seconds = sum(
        total * version.info.seconds_per_record for version, (_, total) in zip(versions, queries, strict=True)
    )
    seconds += versions[-1].info.seconds_per_record * _further_passes(request, sets, attacks, limit)

    sizes: dict[SetRole, float] = {}
    for data in sets:
        if data.role is not None:
            sizes[data.role] = sizes.get(data.role, 0) + data.independent(limit)
    obstacles = obstacles_among([*matched.objections, *foreseen_objections(attacks, sizes, policy)], policy)
    return Plan(
        attacks=attacks,
        skipped=skipped,
        sets=[data.planned(limit) for data in sets if data.role is not None],
        max_records=limit,
        queries=sum(total for _, total in queries),
        estimated_seconds=round(seconds, 1),
        references=demand.references,
        rehearses_update=demand.rehearsal,
        transfers=[
            Transfer(url=str(version.spec.endpoint.url), records=records, queries=total)
            for version, (records, total) in zip(versions, queries, strict=True)
            if version.spec.endpoint
        ],
        pass_reachable=not obstacles,
        obstacles=obstacles,
    )


def obstacles_among(objections: Sequence[Reason], policy: Policy) -> list[str]:
    return [f"{reason.message} {reason.remedy}".strip() for reason in objections if reason.code not in policy.waivers]


def _refuse_misfits(request: JobRequest, versions: Sequence[ModelVersion]) -> None:
    faults = [
        Fault("model", f"{version.ref} gives {version.info.output}, so it cannot be audited as a classifier.")
        for version in versions
        if version.info.output in ("images", "embeddings")
    ]
    if request.members is None and not request.updates:
        faults.append(Fault("members", "There are no training records to look for. Give `members`, `updates` or both."))
    if request.non_members is None:
        faults.append(Fault("non_members", "It is required: records from the same source that the model never saw."))
    faults += [
        Fault(name, "It is for diffusion models.") for name in ("prompts", "embedding") if getattr(request, name)
    ]
    if faults:
        raise InputError(*faults)


def refuse_repeats(request: JobRequest, versions: Sequence[ModelVersion], sets: Sequence[PlannedData]) -> None:
    outside = {data.dataset.sha256 for data in sets if data.role == "non_member"}
    faults = [
        Fault(data.field, "It is the same file as the non-members. Use non-members that the model never saw.")
        for data in sets
        if data.role in ("member", *UPDATE_ROLES) and data.dataset.sha256 in outside
    ]
    identities = [(version.sha256, version.spec.endpoint and version.spec.endpoint.url) for version in versions]
    faults += [
        Fault(
            f"updates.{index}.previous",
            "It is the same model as the one after the update. Name the earlier version, or a snapshot.",
        )
        for index in range(len(versions) - 1)
        if identities[index] == identities[index + 1]
    ]
    if request.snapshot and versions[-1].spec.endpoint is None:
        faults.append(Fault("snapshot", "Only an endpoint needs one. A registered file never changes."))
    if faults:
        raise InputError(*faults)


def _queries(
    sets: Sequence[PlannedData], attacks: Sequence[AttackChoice], versions: int, limit: int
) -> list[tuple[int, int]]:
    """For each version: the records that it is asked about, and the queries, which include altered copies."""
    roles = [data.role for data in sets]
    records, altered, demand = [0] * versions, 0, demand_of(attacks)
    for data, asked in zip(sets, versions_asked(roles, whole_chain=demand.whole_chain), strict=True):
        count = data.sampled(limit)
        for version in range(versions):
            if version in asked:
                records[version] += count
            elif data.role is not None:
                # A version is asked about earlier records for each update that it borders.
                records[version] += min(count, demand.earlier_records * (2 if version else 1))
        if data.role is not None and not (data.role in UPDATE_ROLES and "member" in roles):
            altered += sum(extra_queries(attack, count) for attack in attacks) + count * (demand.views - 1)
    return [(count, count + (altered if version == versions - 1 else 0)) for version, count in enumerate(records)]


def _further_passes(
    request: JobRequest, sets: Sequence[PlannedData], attacks: Sequence[AttackChoice], limit: int
) -> int:
    """Forward passes of one record that training and taking gradients are worth."""
    sizes, demand = [data.sampled(limit) for data in sets if data.role is not None], demand_of(attacks)
    accesses = [attack.access for attack, _ in map(planned, attacks) if "other-attacks" not in attack.needs]
    epochs = request.recipe.epochs if isinstance(request.recipe, NetworkRecipe) else 0
    trained = (0 if request.references else demand.references) + demand.rehearsal + 2 * accesses.count("training")
    backward = trained * epochs * min(sizes[0], sum(sizes) // 2) + accesses.count("weights") * sum(sizes)
    return demand.references * demand.views * sum(sizes) + TRAINING_COST * backward


def _over_budget(versions: Sequence[ModelVersion], queries: Sequence[tuple[int, int]]) -> str | None:
    for version, (_, total) in zip(versions, queries, strict=True):
        if version.spec.endpoint and total > version.spec.endpoint.query_budget * (1 - CANARY_SHARE):
            return version.ref
    return None
