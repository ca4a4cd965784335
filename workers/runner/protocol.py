"""What the service and a runner say to each other. It is JSON, since the runner is not trusted."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from seepage.schemas.datasets import Dataset, DatasetSpec
from seepage.schemas.jobs import JobRequest, Plan, Progress, SetRole
from seepage.schemas.models import ModelInfo, ModelSpec, ModelVersion
from seepage.schemas.policies import Policy
from seepage.schemas.reports import Report

MOST_MESSAGE_BYTES = 2**28
# Files in the runner's folder.
RECORDS_FILE, SNAPSHOT_FILE, JOURNAL_FILE = "records.csv", "snapshot.npz", "journal.jsonl"
EXTRACTED_FILE = "extracted.zip"


Key = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
ShardState = Literal["yours", "taken", "done"]


class Credentials(BaseModel):
    headers: dict[str, str] = {}
    query: str = ""


class ModelSource(BaseModel):
    spec: ModelSpec
    path: Path | None = None
    architecture: "ModelSource | None" = None
    credentials: Credentials = Credentials()
    relay: Path | None = None
    """The socket that leads to the endpoint. The runner has no other way out."""


class DataSource(BaseModel):
    dataset: Dataset
    path: Path


class Describe(BaseModel):
    kind: Literal["describe"] = "describe"


class InspectDataset(BaseModel):
    kind: Literal["dataset"] = "dataset"
    path: Path
    spec: DatasetSpec


class InspectModel(BaseModel):
    kind: Literal["model"] = "model"
    source: ModelSource
    sample: DataSource | None
    predictions: list[Any] | None


class AuditedModel(BaseModel):
    version: ModelVersion
    source: ModelSource


class AuditedSet(DataSource):
    role: SetRole | None
    """None for a dataset that is only asked about for a snapshot."""


class AuditedReference(AuditedModel):
    members: DataSource


class Audit(BaseModel):
    kind: Literal["audit"] = "audit"
    job: str
    request: JobRequest
    policy: Policy
    plan: Plan
    device: str
    models: list[AuditedModel]
    sets: list[AuditedSet]
    base: AuditedModel | None
    references: list[AuditedReference]
    embedding: AuditedModel | None
    earlier: DataSource | None
    wanted: list[Key] | None
    """If only to help an attempt that another runner leads, the shards that it offers."""

    @property
    def helping(self) -> bool:
        return self.wanted is not None

    @property
    def every_model(self) -> list[AuditedModel]:
        return [*self.models, *filter(None, [self.base, self.embedding]), *self.references]


Task = Describe | InspectDataset | InspectModel | Audit


class Order(BaseModel):
    task: Annotated[Task, Field(discriminator="kind")]
    folder: Path
    memory_mb: int


def model_sources(task: Task) -> list[ModelSource]:
    sources = [task.source] if isinstance(task, InspectModel) else []
    sources += [model.source for model in task.every_model] if isinstance(task, Audit) else []
    for source in sources:
        sources += [source.architecture] if source.architecture else []
    return sources


def input_files(task: Task) -> list[Path]:
    files = [source.path for source in model_sources(task) if source.path]
    if isinstance(task, InspectDataset):
        files.append(task.path)
    if isinstance(task, InspectModel) and task.sample:
        files.append(task.sample.path)
    if isinstance(task, Audit):
        aids = [task.earlier, *(reference.members for reference in task.references)]
        files += [data.path for data in (*task.sets, *aids) if data]
    return list(dict.fromkeys(files))


class Abilities(BaseModel):
    """The answer to `Describe`."""

    cuda: bool
    protections: dict[str, bool]


class Audited(BaseModel):
    """The answer to `Audit`."""

    report: Report
    snapshot: ModelInfo | None = None


class Message(BaseModel):
    """From the runner. One field is set."""

    progress: Progress | None = None
    fetch: Key | None = None
    """Put the cached signal of this hash in my folder, if there is one, and then reply."""
    keep: Key | None = None
    """Cache the file of this name in my folder."""
    offer: Annotated[list[Key], Field(max_length=100_000)] | None = None
    """Other workers may do these shards."""
    claim: Key | None = None
    """Reply with the shard's state, having given it to me if it was free."""
    journal: str | None = None
    result: Any = None
    refusal: list[tuple[str, str]] | None = None
    crash: str | None = None
    outage: bool = False
    """With `crash`: whether it was the disk that failed."""
    trace: str = ""
    """With `crash`: its type and place, which are safe to log."""
