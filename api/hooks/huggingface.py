"""The Hugging Face Hub. Each commit to a model's main branch is a version."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field

from api.hooks.registry import Fetched, Registry, parsed, require_equal
from models_registry.extras import require
from seepage.errors import explaining
from store.hooks import Listed
from workers.guard import require_allowed


class Repository(BaseModel):
    type: str
    name: str


class Change(BaseModel):
    ref: str
    commit: str | None = Field(None, alias="newSha", pattern="^[0-9a-f]{40}$")


class Delivery(BaseModel):
    repo: Repository
    changes: list[Change] = Field([], alias="updatedRefs")


class HuggingFace(Registry):
    def receive(self, headers: Mapping[str, str], body: bytes) -> Listed | bool:
        require_equal(headers.get("x-webhook-secret"), self.secrets.secret)
        event = parsed(Delivery, body)
        commits = [change.commit for change in event.changes if change.ref == "refs/heads/main" and change.commit]
        ours = event.repo.type == "model" and event.repo.name.lower() == str(self.hook.source).lower()
        return Listed(version=commits[0]) if ours and commits else False

    def versions(self, since: int | None) -> list[Listed]:
        hub = require("huggingface_hub", "transformers", "huggingface")
        require_allowed(hub.HfApi().endpoint, self.settings.allowed_hosts)
        with explaining(f"{self.hook.source} cannot be found", "Check the name. A private model needs HF_TOKEN."):
            return [Listed(version=hub.model_info(self.hook.source, timeout=20).sha)]

    def fetch(self, version: Listed, scratch: Path) -> Fetched:
        return Fetched(hub=f"{self.hook.source}@{version.version}")
