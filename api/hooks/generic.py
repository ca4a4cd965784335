"""Any sender that can POST JSON with a bearer token, such as CI or a Weights & Biases automation."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from api.downloads import copy_reply, download_from_s3, guarded_client
from api.hooks.registry import Fetched, Registry, parsed, require_equal
from seepage.errors import Fault, InputError
from seepage.schemas.hooks import Trigger
from store.hooks import Listed


class Generic(Registry):
    def receive(self, headers: Mapping[str, str], body: bytes) -> Listed:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        require_equal(token.strip() if scheme.lower() == "bearer" else None, self.secrets.secret)
        trigger = parsed(Trigger, body)
        if trigger.model and ":" not in trigger.model:
            raise InputError(Fault("model", "Give the version too, as `name:number`."))
        # A URL's query often holds a signature.
        version = trigger.version or (trigger.uri or trigger.hub or trigger.model or "").partition("?")[0]
        wanted = trigger.model_dump(include={"members", "non_members"}, exclude_none=True)
        return Listed(version=version, place=trigger.model_dump_json(), wanted=wanted)

    def fetch(self, version: Listed, scratch: Path) -> Fetched:
        trigger = Trigger.model_validate_json(version.place)
        if trigger.uri is None:
            return Fetched(hub=trigger.hub, registered=trigger.model)
        if trigger.uri.startswith("s3://"):
            return Fetched(download_from_s3(trigger.uri, scratch, self.settings))
        trusted = urlsplit(trigger.uri)[:2] == urlsplit(str(self.hook.url))[:2]
        headers, path = self.secrets.headers if trusted else {}, scratch / "download"
        with guarded_client(trigger.uri, self.settings, headers) as client, path.open("wb") as file:
            copy_reply(client, trigger.uri, file, self.settings)
        return Fetched(path)
