"""Jobs and their plans."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from seepage.schemas.base import Access, ModelRef, Name, Reply, Request, Text, Verdict, sent_if_set
from seepage.schemas.policies import Policy
from seepage.schemas.recipes import Recipe

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
SetRole = Literal["member", "added", "removed", "non_member"]
UPDATE_ROLES = ("added", "removed")
MOST_REFERENCES = 1024
Prompt = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]


class Update(Request):
    previous: ModelRef
    """The version before the update."""
    added: Name | None = None
    """The records that the update added."""
    removed: Name | None = sent_if_set(None)
    """Or else the records that it was meant to unlearn."""
    previous_members: Name | None = sent_if_set(None)
    """Or else what `previous` was trained on. The job's other `members` are then the added records."""

    @model_validator(mode="after")
    def _names_one_set(self) -> Self:
        if [self.added, self.removed, self.previous_members].count(None) != 2:
            raise ValueError("Give either `added` or `removed`, which the update changed, or `previous_members`.")
        return self

    @property
    def role(self) -> SetRole:
        return "removed" if self.removed else "added"


class Reference(Request):
    """A model that you trained as the audited one was, on other records."""

    model: ModelRef
    members: Name
    """What it was trained on."""


class AttackChoice(Request):
    name: Text
    options: dict[str, Any] = {}


class Snapshot(Request):
    """Keep an endpoint's answers as a model version, to be the `previous` of a later audit."""

    name: Name
    datasets: list[Name] = Field([], max_length=20)
    """Further datasets to ask about: above all the records that the next update will add."""


_ONE_MODEL: dict[str, Any] = {"model": "classifier", "members": "train", "non_members": "holdout"}
_TUNED: dict[str, Any] = {"attacks": [{"name": "quantile"}, {"name": "res-mia", "options": {"steps": 2}}], "seed": 7}
_UPDATE: dict[str, Any] = {
    "model": "classifier:2",
    "non_members": "holdout",
    "updates": [{"previous": "classifier:1", "added": "new-records"}],
}


class JobRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [_ONE_MODEL, {**_ONE_MODEL, **_TUNED}, _UPDATE]})

    model: ModelRef
    members: Name | None = None
    """What the model was trained on. An audit of updates alone needs none."""
    non_members: Name | None = None
    """Records from the same source that no audited version was trained on. Only a diffusion model can do without."""
    updates: list[Update] = Field([], max_length=100)
    """Oldest first. The last one leads to `model`."""
    attacks: list[AttackChoice] = Field([], max_length=100)
    """By default every attack that the inputs allow."""
    policy: Name | Policy = "default"
    seed: int = Field(0, ge=0, lt=2**32)
    max_records: int | None = Field(None, ge=10, le=10_000_000)
    """The size of the random sample taken from a larger set. By default 50,000."""
    snapshot: Snapshot | None = None
    recipe: Recipe | None = sent_if_set(None)
    """How the model was trained. A network needs one before the service can train reference models."""
    base: ModelRef | None = sent_if_set(None)
    """The model that training started from, if it was a fine-tuning."""
    references: list[Reference] = sent_if_set([], max_length=256)
    """Used in place of reference models that the service would train."""
    prompts: list[Prompt] = sent_if_set([], max_length=10_000)
    """What a text-to-image model is asked to draw. By default the datasets' captions."""
    embedding: ModelRef | None = sent_if_set(None)
    """An image encoder, such as DINOv2, through which cropped copies are matched too."""

    @model_validator(mode="after")
    def _updates_are_alike(self) -> Self:
        if len({update.role for update in self.updates}) > 1:
            raise ValueError("The updates must all add or all remove. Audit the two kinds in separate jobs.")
        if any(update.previous_members for update in self.updates) and (self.updates[1:] or not self.members):
            raise ValueError("`previous_members` needs `members`, and goes with a single update.")
        return self


class PlannedSet(Reply):
    role: SetRole
    dataset: str
    records: int
    sampled: int


class Omission(Reply):
    name: str
    reason: str


class Transfer(Reply):
    """What a job sends to an endpoint."""

    url: str
    records: int
    queries: int


class Plan(Reply):
    attacks: list[AttackChoice]
    """With every option filled in."""
    skipped: list[Omission]
    sets: list[PlannedSet]
    max_records: int
    queries: int
    estimated_seconds: float
    """Model time alone, from the probe at registration. It includes training networks, but not other models."""
    references: int = 0
    """Reference models, trained unless they are cached or were registered."""
    rehearses_update: bool = False
    """Whether one more is trained and then updated, for the Transfer threshold."""
    transfers: list[Transfer]
    pass_reachable: bool
    obstacles: list[str]
    """Why `pass` cannot be reached, even by a model that leaks nothing."""


class Tally(Reply):
    """What an extraction has found among its first candidates."""

    candidates: int
    extracted: int
    control_matches: int


class Progress(Reply):
    stage: str = ""
    fraction: float = 0
    found: dict[str, Tally] = {}
    """By extraction attack, so far."""


class KeyFigures(Reply):
    """The highest of each, among the attacks that count under the policy."""

    attack: str | None = None
    """The one with that TPR."""
    auc: float | None = None
    tpr_at_1pct_fpr: float | None = None
    extracted: int | None = None


class Job(Reply):
    id: str
    status: JobStatus
    verdict: Verdict | None
    figures: KeyFigures | None = None
    progress: Progress
    error: str | None
    request: JobRequest
    """With versions and the policy as they were resolved at submission."""
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    purged_at: datetime | None
    """When the result was removed because one of its inputs was deleted."""

    @property
    def done(self) -> bool:
        return self.status not in ("queued", "running")


class AttackInfo(Reply):
    name: str
    summary: str
    paper: str
    access: Access
    needs: list[str]
    calibrated: bool
    options: dict[str, Any]
    """A JSON Schema."""
