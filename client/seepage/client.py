"""A typed client of the HTTP API."""

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import httpx

from seepage.errors import SeepageError
from seepage.packing import packed
from seepage.schemas.base import Problem
from seepage.schemas.datasets import Dataset, DatasetRequest, DatasetSpec
from seepage.schemas.jobs import Job, JobRequest, Plan
from seepage.schemas.models import ModelVersion, VersionRequest
from seepage.schemas.reports import Report

FILES = {"report.html": "report", "report.json": "result", "records.csv": "records"}
EXTRACTED = "extracted.zip"
# A request that is safe to repeat is tried again after each of these pauses, which outlast a restart.
PAUSES = (0.2, 0.5, 1, 2, 4, 8, 15)


class ServiceError(SeepageError):
    """The service refused a request."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail)
        self.problem = problem


class Client:
    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        """By default from SEEPAGE_SERVER and SEEPAGE_API_KEY."""
        url, key = url or os.environ.get("SEEPAGE_SERVER", ""), key or os.environ.get("SEEPAGE_API_KEY")
        if not url.startswith(("http://", "https://")) or not key:
            raise SeepageError(
                "The service's http(s) URL and a key are needed. Set SEEPAGE_SERVER and SEEPAGE_API_KEY."
            )
        self.url, self.key, self._reached = url.rstrip("/"), key.strip(), False
        self.http = httpx.Client(
            base_url=f"{self.url}/v1",
            headers={"Authorization": f"Bearer {self.key}"},
            # Registration answers only when the whole file has been read.
            timeout=httpx.Timeout(None, connect=10),
            # Records bound for this machine must not go through a proxy.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
            verify=url.startswith("https"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def register_dataset(self, source: Path | str, name: str | None = None, **spec: Any) -> Dataset:
        """`source` is a file, a folder or an s3:// URI. `spec` takes the fields of `DatasetSpec`.

        With no `name`, one is made from the contents, so the same bytes are never uploaded twice.
        """
        fields = DatasetSpec(**spec).model_dump(mode="json", exclude_none=True)
        if str(source).startswith("s3://"):
            asked = DatasetRequest(name=name or _name(Path(source), uuid.uuid4().hex), uri=str(source), **fields)
            return Dataset.model_validate(self.request("POST", "/datasets", json=asked.model_dump()).json())
        with packed(Path(source)) as file:
            if name is None and (
                found := self._find(f"/datasets/{(name := _content_name(Path(source), file, fields))}")
            ):
                return Dataset.model_validate(found)
            return Dataset.model_validate(self._upload("/datasets", file, fields | {"name": name}))

    def register_model(self, source: Path | str | None = None, name: str | None = None, **spec: Any) -> ModelVersion:
        """`source` is a file or a folder. `spec` takes the fields of `VersionRequest`, such as `endpoint`."""
        asked = VersionRequest(**spec)
        fields = asked.model_dump(mode="json", exclude_defaults=True)
        if asked.headers:
            fields["headers"] = {header: value.get_secret_value() for header, value in asked.headers.items()}
        if source is None:
            origin = asked.hub or (asked.endpoint and asked.endpoint.url.host) or ""
            name = name or _name(
                Path(origin.partition("@")[0].replace(".", "-")),
                hashlib.sha256(asked.model_dump_json(exclude={"sample"}).encode()).hexdigest(),
            )
            return ModelVersion.model_validate(self.request("POST", f"/models/{name}/versions", json=fields).json())
        with packed(Path(source)) as file:
            # A bare `architecture` means its latest version, which may have changed since the last upload.
            if name is None:
                name = _content_name(Path(source), file, fields if asked.predictions else fields | {"sample": None})
                if not asked.architecture and (found := self._find(f"/models/{name}/versions?limit=1")):
                    return ModelVersion.model_validate(found["items"][0])
            return ModelVersion.model_validate(self._upload(f"/models/{name}/versions", file, fields))

    def plan(self, request: JobRequest) -> Plan:
        return Plan.model_validate(self.request("POST", "/jobs/dry-run", json=request.model_dump(mode="json")).json())

    def submit(self, request: JobRequest) -> Job:
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        return Job.model_validate(
            self.request("POST", "/jobs", json=request.model_dump(mode="json"), headers=headers).json()
        )

    def wait(self, job: str, on_progress: Callable[[Job], None] | None = None) -> Job:
        """The job, once it has succeeded, failed or been cancelled."""
        while True:
            reply = self.request("GET", f"/jobs/{job}", params={"wait": 0.5 if on_progress else 30}, timeout=60)
            if (state := Job.model_validate(reply.json())).done:
                return state
            if on_progress:
                on_progress(state)

    def cancel(self, job: str) -> Job:
        return Job.model_validate(self.request("POST", f"/jobs/{job}/cancel").json())

    def result(self, job: str) -> Report:
        return Report.model_validate_json(self.request("GET", f"/jobs/{job}/result").content)

    def download(self, job: str, folder: Path | str) -> None:
        """Write report.html, report.json and records.csv, and for a key that may see them, any extracted images."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, route in FILES.items():
            Path(folder, name).write_bytes(self.request("GET", f"/jobs/{job}/{route}").content)
        if (images := self._unless(f"/jobs/{job}/extracted", 403, 404)) is not None:
            Path(folder, EXTRACTED).write_bytes(images.content)

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any call under /v1. A refusal is raised as `ServiceError`."""
        repeatable = method == "GET" or "Idempotency-Key" in options.get("headers", ())
        # A service that has never answered is more likely misaddressed than restarting.
        for pause in (*(PAUSES if repeatable and self._reached else ()), None):
            try:
                reply = self.http.request(method, path, **options)
            except httpx.TransportError as error:
                if pause is None:
                    raise SeepageError(
                        f"The service at {self.url} cannot be reached ({error}). Check its URL."
                    ) from error
            else:
                self._reached = True
                if pause is None or reply.status_code not in (502, 503, 504):
                    break
            time.sleep(pause or 0)
        if reply.is_success:
            return reply
        if reply.headers.get("content-type") == "application/problem+json":
            raise ServiceError(Problem.model_validate(reply.json()))
        detail = f"{self.url} answers {reply.status_code} {reply.reason_phrase}. Check that it is a Seepage service."
        raise ServiceError(Problem(title=reply.reason_phrase, status=reply.status_code, detail=detail))

    def _find(self, path: str) -> Any:
        return (reply := self._unless(path, 404)) and reply.json()

    def _unless(self, path: str, *statuses: int) -> httpx.Response | None:
        try:
            return self.request("GET", path)
        except ServiceError as error:
            if error.problem.status not in statuses:
                raise
            return None

    def _upload(self, path: str, file: Path, fields: dict[str, Any]) -> Any:
        form = {
            name: value if value and isinstance(value, str) else json.dumps(value) for name, value in fields.items()
        }
        with file.open("rb") as stream:
            return self.request("POST", path, data=form, files={"file": ("upload", stream)}).json()


def _content_name(source: Path, file: Path, fields: dict[str, Any]) -> str:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(json.dumps(fields, sort_keys=True).encode())
    return _name(source.resolve(), digest.hexdigest())


def _name(source: Path, digest: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", source.name.partition(".")[0]).strip("-_")[:60]
    return f"{stem or 'upload'}-{digest[:12]}"
