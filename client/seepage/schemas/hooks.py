"""Hooks, which audit a registry's new versions, and callbacks, which announce ended jobs."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, HttpUrl, SecretStr, model_validator

from seepage.schemas.base import ModelRef, Name, Reply, Request, Text
from seepage.schemas.jobs import AttackChoice
from seepage.schemas.models import Headers, ModelSpec, Pinned
from seepage.schemas.policies import Policy
from seepage.schemas.recipes import Recipe

Data = Name | Annotated[str, Field(pattern=r"^s3://[^\x00]+$", max_length=500)]
"""A registered dataset, or an object to copy and read as the hook's own `members` are."""
PullState = Literal["waiting", "auditing", "done", "failed", "predecessor"]


def _plain(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError("It holds a user name or password. Leave them out.")
    return url


PlainUrl = Annotated[HttpUrl, AfterValidator(_plain)]


class HookSettings(Request):
    kind: Literal["mlflow", "huggingface", "generic"]
    url: PlainUrl | None = None
    """MLflow's tracking server, or for a generic hook the one server that is sent its `headers`."""
    source: Annotated[Text, Field(min_length=1)] | None = None
    """The model's name in MLflow, or `owner/name` on the Hub."""
    members: Name | None = None
    """For a version that names none of its own."""
    non_members: Name | None = None
    attacks: list[AttackChoice] = Field([], max_length=100)
    policy: Name | Policy = "default"
    recipe: Recipe | None = None
    max_records: int | None = Field(None, ge=10, le=10_000_000)
    spec: ModelSpec = ModelSpec()
    """What to declare about each version, such as its preprocessing."""
    alias: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,255}$")] | None = None
    """An MLflow alias to move to a version that passes."""
    poll_seconds: float = Field(60, ge=1, le=86400)
    """How often to look for versions whose webhook was lost."""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "mlflow" and not (self.url and self.source):
            raise ValueError("An MLflow hook needs `url` and `source`.")
        if self.kind == "huggingface" and (self.source or "").count("/") != 1:
            raise ValueError("A Hugging Face hook needs `source`, as `owner/name`.")
        if self.alias and self.kind != "mlflow":
            raise ValueError("Only MLflow has an `alias` to move.")
        if self.spec.endpoint or self.spec.hub:
            raise ValueError("The hook finds each version itself. Leave `endpoint` and `hub` out of `spec`.")
        return self


class HookRequest(HookSettings):
    model_config = ConfigDict(json_schema_extra={"examples": [{"kind": "generic"}]})

    headers: Headers = {}
    """Sent to `url`. Encrypted at rest and never returned."""
    secret: Annotated[SecretStr, Field(min_length=16, max_length=500)] | None = None
    """What the sender signs or sends. By default a new hook gets a random one, and a replaced hook keeps its own."""


class Hook(Reply):
    name: str
    """Also the name under which its versions are registered."""
    settings: HookSettings
    trigger_url: str
    """Where the registry sends its webhooks. It takes the hook's secret, not a key."""
    error: str | None
    """Why the registry could not be asked last time."""
    created_at: datetime


class SavedHook(Hook):
    secret: str


class Trigger(Request):
    """What a generic hook is sent: one of `uri`, `hub` and `model`."""

    version: Annotated[Text, Field(min_length=1)] | None = None
    """The sender's name for it. The same one is audited once. By default, where the model is."""
    uri: Annotated[str, Field(pattern=r"^(s3|https?)://[^\x00]+$", max_length=4000)] | None = None
    hub: Pinned | None = None
    model: ModelRef | None = None
    """A version that is already registered."""
    members: Data | None = None
    non_members: Data | None = None

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if [self.uri, self.hub, self.model].count(None) != 2:
            raise ValueError("Give exactly one of `uri`, `hub` and `model`.")
        return self


class Pull(Reply):
    """One version that a hook has heard of."""

    version: str
    state: PullState
    """A `predecessor` is older than the hook, and was pulled only to be compared with."""
    model: str | None
    job: str | None
    note: str | None
    """Why it failed or waits, or why it was audited alone."""
    created_at: datetime


class Receipt(Reply):
    pull: Pull | None = None


class CallbackRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"url": "https://ci.example.com/seepage"}]})

    url: PlainUrl
    """Encrypted at rest, since its path is often a secret."""
    model: Name | None = None
    """By default the jobs of every model."""


class Callback(Reply):
    name: str
    host: str
    model: str | None
    active: bool
    """False once the receiver has answered 410. Save it again to resume."""
    error: str | None
    """Why the last delivery failed."""
    created_at: datetime


class SavedCallback(Callback):
    secret: str
    """The Standard Webhooks secret. A replaced callback keeps it."""
