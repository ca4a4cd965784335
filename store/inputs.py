"""The stored models, datasets and policy that a job's request names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from seepage.errors import Fault, InputError
from seepage.schemas.jobs import JobRequest, Reference, SetRole
from seepage.schemas.policies import Policy
from store.datasets import find_dataset
from store.errors import NotFoundError
from store.models import find_version
from store.policies import find_policy
from store.tables import DatasetRow, VersionRow

Found = TypeVar("Found")


@dataclass(frozen=True)
class NamedSet:
    field: str
    """Where the request names it."""
    role: SetRole | None
    """None for a dataset that is only asked about for a snapshot."""
    row: DatasetRow


@dataclass(frozen=True)
class JobInputs:
    request: JobRequest
    """With exact versions, and the policy written out."""
    policy: Policy
    versions: list[VersionRow]
    """Oldest first."""
    sets: list[NamedSet]
    """Members, added records, non-members, and then the snapshot's datasets."""
    base: VersionRow | None
    references: list[tuple[VersionRow, DatasetRow]]
    """Each with what it was trained on."""
    embedding: VersionRow | None
    earlier: DatasetRow | None
    """What the previous version was trained on, where the added records are to be worked out."""


def resolve(session: Session, project_id: int, request: JobRequest) -> JobInputs:
    """Look up every name in a request, and report all the unknown ones together."""
    faults: list[Fault] = []

    def find(finder: Callable[[Session, int, str], Found], field: str, name: str) -> Any:
        try:
            return finder(session, project_id, name)
        except NotFoundError as error:
            return faults.append(Fault(field, str(error)))

    updates = list(enumerate(request.updates))
    versions = [find(find_version, f"updates.{index}.previous", update.previous) for index, update in updates]
    versions.append(find(find_version, "model", request.model))
    names: list[tuple[str, SetRole | None, str]] = [("members", "member", request.members)] if request.members else []
    names += [
        (f"updates.{index}.{update.role}", update.role, str(update.added or update.removed or request.members))
        for index, update in updates
    ]
    names += [("non_members", "non_member", request.non_members)] if request.non_members else []
    names += [("snapshot.datasets", None, name) for name in (request.snapshot.datasets if request.snapshot else ())]
    sets = [NamedSet(field, role, find(find_dataset, field, name)) for field, role, name in names]
    before = request.updates[0].previous_members if updates else None
    earlier = find(find_dataset, "updates.0.previous_members", before) if before else None
    base = find(find_version, "base", request.base) if request.base else None
    embedding = find(find_version, "embedding", request.embedding) if request.embedding else None
    references = [
        (
            find(find_version, f"references.{index}.model", reference.model),
            find(find_dataset, f"references.{index}.members", reference.members),
        )
        for index, reference in enumerate(request.references)
    ]
    named = find(find_policy, "policy", request.policy) if isinstance(request.policy, str) else None
    if faults:
        raise InputError(*faults)
    policy = named.policy if named else Policy.model_validate(request.policy)
    exact = {
        "model": versions[-1].ref,
        "updates": [update.model_copy(update={"previous": versions[index].ref}) for index, update in updates],
        "base": base and base.ref,
        "embedding": embedding and embedding.ref,
        "references": [Reference(model=version.ref, members=members.name) for version, members in references],
        "policy": policy,
    }
    return JobInputs(request.model_copy(update=exact), policy, versions, sets, base, references, embedding, earlier)
