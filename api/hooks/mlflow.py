"""MLflow's model registry, over REST.

A webhook only makes the hook look at the registry, as polling does. So a delivery can neither invent a version nor
audit one twice.
"""

import base64
import hmac
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
from fastapi import HTTPException
from pydantic import BaseModel

from api.downloads import copy_reply, download_from_s3, guarded_client
from api.hooks.registry import NOT_ITS_SECRET, Fetched, Registry, parsed, require_equal
from seepage.errors import InputError
from store.hooks import Listed

TOLERANCE_SECONDS = 300
PREFIX = "seepage."
DATASET_TAGS = {f"{PREFIX}{name}": name for name in ("members", "non_members")}
PROXIED = "/api/2.0/mlflow-artifacts/artifacts"
MOST_FILES = 10_000


class Delivery(BaseModel):
    entity: str
    data: dict[str, Any]


class Mlflow(Registry):
    def receive(self, headers: Mapping[str, str], body: bytes) -> bool:
        stamp = headers.get("x-mlflow-timestamp", "")
        signed = f"{headers.get('x-mlflow-delivery-id')}.{stamp}.".encode() + body
        digest = hmac.digest(self.secrets.secret.encode(), signed, "sha256")
        require_equal(headers.get("x-mlflow-signature"), f"v1,{base64.b64encode(digest).decode()}")
        if not stamp.isdecimal() or abs(time.time() - float(stamp)) > TOLERANCE_SECONDS:
            raise HTTPException(401, NOT_ITS_SECRET)
        event = parsed(Delivery, body)
        # Our own write-back causes tag events too.
        names_data = event.entity == "model_version_tag" and str(event.data.get("key")) in DATASET_TAGS
        return event.data.get("name") == self.hook.source and (event.entity == "model_version" or names_data)

    def versions(self, since: int | None) -> list[Listed]:
        found = []
        with self._client() as client:
            for version in self._search(client):
                made = int(version["creation_timestamp"])
                tags = {tag["key"]: tag.get("value", "").strip() for tag in version.get("tags", ())}
                wanted = {name: tags[tag] for tag, name in DATASET_TAGS.items() if tags.get(tag)}
                if version.get("status", "READY") == "READY":
                    found.append(Listed(version=version["version"], made=made, wanted=wanted))
                if since is None or made <= since:
                    break
        return found

    def fetch(self, version: Listed, scratch: Path) -> Fetched:
        with self._client() as client:
            uri = self._call(client, "GET", "model-versions/get-download-uri", version=version.version)["artifact_uri"]
            place = urlsplit(uri)
            if place.scheme == "s3":
                return Fetched(download_from_s3(f"{uri.rstrip('/')}/", scratch, self.settings))
            if place.scheme != "mlflow-artifacts" and PROXIED not in place.path:
                raise InputError(
                    f"MLflow keeps the model at a '{place.scheme or 'file'}' URI. Seepage reads artifacts that the "
                    "server itself serves (`mlflow server --serve-artifacts`), and S3."
                )
            root, size = place.path.rpartition(PROXIED)[2].strip("/"), 0
            with zipfile.ZipFile(scratch / "download", "w") as archive:
                for name, path in self._files(client, root):
                    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                        size = copy_reply(client, f"{self._url}{PROXIED}/{quote(path)}", entry, self.settings, size)
        return Fetched(scratch / "download")

    def write_back(self, version: Listed, tags: Mapping[str, Any], *, passed: bool = False) -> None:
        with self._client() as client:
            number = version.version
            current = self._call(client, "GET", "model-versions/get", version=number)["model_version"]
            if int(current["creation_timestamp"]) != version.made:
                raise InputError("The version was deleted, and its number now belongs to another.")
            present = {tag["key"] for tag in current.get("tags", ())}
            # The verdict goes last, so that whoever waits for it finds the rest.
            for name, value in sorted(tags.items(), key=lambda tag: tag[0] == "verdict"):
                if name == "verdict" and passed and self.hook.alias:
                    self._move_alias(client, number)
                if value is not None:
                    self._call(
                        client, "POST", "model-versions/set-tag", version=number, key=PREFIX + name, value=str(value)
                    )
                elif PREFIX + name in present:
                    self._call(client, "DELETE", "model-versions/delete-tag", version=number, key=PREFIX + name)

    def _move_alias(self, client: httpx.Client, number: str) -> None:
        """Never back to an older version, whose audit may have ended later."""
        aliases = self._call(client, "GET", "registered-models/get")["registered_model"].get("aliases", ())
        if all(int(alias["version"]) < int(number) for alias in aliases if alias["alias"] == self.hook.alias):
            self._call(client, "POST", "registered-models/alias", alias=self.hook.alias, version=number)

    def _search(self, client: httpx.Client) -> Iterator[dict[str, Any]]:
        name = str(self.hook.source)
        quoted = f'"{name}"' if "'" in name else f"'{name}'"
        query = {"filter": f"name = {quoted}", "order_by": "version_number DESC", "max_results": "200"}
        while True:
            page = (
                client.get(f"{self._url}/api/2.0/mlflow/model-versions/search", params=query).raise_for_status().json()
            )
            yield from (version for version in page.get("model_versions", ()) if version["name"] == name)
            if not page.get("next_page_token"):
                return
            query["page_token"] = page["next_page_token"]

    def _files(self, client: httpx.Client, root: str) -> Iterator[tuple[str, str]]:
        """Each file's name within the model, and its path on the server."""
        folders, count = [root], 0
        for folder in folders:
            listing = client.get(f"{self._url}{PROXIED}", params={"path": folder}).raise_for_status().json()
            for entry in sorted(listing.get("files", ()), key=lambda entry: entry["path"]):
                if (count := count + 1) > MOST_FILES:
                    raise InputError(f"The model has over {MOST_FILES:,} files. Log it without its data.")
                path = f"{folder}/{entry['path']}"
                if entry.get("is_dir"):
                    folders.append(path)
                else:
                    yield path.removeprefix(f"{root}/"), path
        if not count:
            yield root.rpartition("/")[2], root

    def _call(self, client: httpx.Client, method: str, path: str, **fields: Any) -> Any:
        fields["name"] = self.hook.source
        params, body = (fields, None) if method == "GET" else (None, fields)
        return (
            client.request(method, f"{self._url}/api/2.0/mlflow/{path}", params=params, json=body)
            .raise_for_status()
            .json()
        )

    def _client(self) -> AbstractContextManager[httpx.Client]:
        return guarded_client(self._url, self.settings, self.secrets.headers)

    @property
    def _url(self) -> str:
        return str(self.hook.url).rstrip("/")
