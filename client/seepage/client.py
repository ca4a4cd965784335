"""A typed client of the HTTP API."""

import hashlib
import io
import json
import re
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from seepage.connection import Connection, ServiceError
from seepage.errors import SeepageError
from seepage.outputs import EXPORTS, EXTRACTED, FILES, Export
from seepage.packing import packed
from seepage.schemas.datasets import Dataset, DatasetRequest, DatasetSpec
from seepage.schemas.jobs import Job, JobRequest, Plan
from seepage.schemas.models import ModelVersion, VersionRequest
from seepage.schemas.reports import Report

OnUpload = Callable[[int, int], None]
"""Told the bytes sent so far, and the file's size."""


class Client(Connection):
    def register_dataset(
        self, source: Path | str, name: str | None = None, *, on_upload: OnUpload | None = None, **spec: Any
    ) -> Dataset:
        """`source` is a file, a folder or an s3:// URI. `spec` takes the fields of `DatasetSpec`.

        With no `name`, one is made from the contents.
        """
        fields = DatasetSpec(**spec).model_dump(mode="json", exclude_none=True)
        if str(source).startswith("s3://"):
            asked = DatasetRequest(name=name or _name(Path(source), uuid.uuid4().hex), uri=str(source), **fields)
            return Dataset.model_validate(self._post("/datasets", json=asked.model_dump()))
        with packed(Path(source)) as file:
            digest = _digest(file)
            if name is None and (
                found := self._unless(f"/datasets/{(name := _own_name(source, digest, fields))}", 404)
            ):
                return Dataset.model_validate(found.json())
            return Dataset.model_validate(self._upload("/datasets", file, digest, fields | {"name": name}, on_upload))

    def register_model(
        self,
        source: Path | str | None = None,
        name: str | None = None,
        *,
        on_upload: OnUpload | None = None,
        **spec: Any,
    ) -> ModelVersion:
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
            return ModelVersion.model_validate(self._post(f"/models/{name}/versions", json=fields))
        with packed(Path(source)) as file:
            digest = _digest(file)
            # A bare `architecture` means its latest version, which may have changed since the last upload.
            if name is None:
                name = _own_name(source, digest, fields if asked.predictions else fields | {"sample": None})
                if not asked.architecture and (found := self._unless(f"/models/{name}/versions?limit=1", 404)):
                    return ModelVersion.model_validate(found.json()["items"][0])
            return ModelVersion.model_validate(
                self._upload(f"/models/{name}/versions", file, digest, fields, on_upload)
            )

    def audit(
        self,
        model: ModelVersion | str,
        members: Dataset | str | None = None,
        non_members: Dataset | str | None = None,
        **options: Any,
    ) -> Report:
        """Submit a job on registered inputs, and wait for its result. `options` are fields of `JobRequest`."""
        ours, others = (data.name if isinstance(data, Dataset) else data for data in (members, non_members))
        ref = model if isinstance(model, str) else model.ref
        return self.run(JobRequest(model=ref, members=ours, non_members=others, **options))

    def run(self, request: JobRequest, on_progress: Callable[[Job], None] | None = None) -> Report:
        """Submit and wait. An interrupt cancels the job, and a job that ends with no result is raised."""
        job = self.submit(request)
        try:
            job = self.wait(job.id, on_progress)
        except KeyboardInterrupt:
            with suppress(SeepageError):
                self.cancel(job.id)
            raise
        if job.status != "succeeded":
            raise SeepageError(job.error or f"Job {job.id} was {job.status}.")
        return self.result(job.id)

    def plan(self, request: JobRequest) -> Plan:
        return Plan.model_validate(self._post("/jobs/dry-run", json=request.model_dump(mode="json")))

    def submit(self, request: JobRequest, idempotency_key: str | None = None) -> Job:
        """With a key of your own, a pipeline that is run again gets the same job."""
        return Job.model_validate(self._post("/jobs", idempotency_key, json=request.model_dump(mode="json")))

    def wait(self, job: str, on_progress: Callable[[Job], None] | None = None) -> Job:
        """The job, once it has succeeded, failed or been cancelled."""
        while True:
            reply = self.request("GET", f"/jobs/{job}", params={"wait": 0.5 if on_progress else 30}, timeout=60)
            if (state := Job.model_validate(reply.json())).done:
                return state
            if on_progress:
                on_progress(state)

    def cancel(self, job: str) -> Job:
        return Job.model_validate(self._post(f"/jobs/{job}/cancel"))

    def result(self, job: str) -> Report:
        return Report.model_validate_json(self.request("GET", f"/jobs/{job}/result").content)

    def download(self, job: str, folder: Path | str, exports: Iterable[Export] = ()) -> None:
        """Write report.html, report.json, records.csv and `exports`, and any extracted images that the key may see."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, route in (FILES | {EXPORTS[export]: export for export in exports}).items():
            Path(folder, name).write_bytes(self.request("GET", f"/jobs/{job}/{route}").content)
        if (images := self._unless(f"/jobs/{job}/extracted", 403, 404)) is not None:
            Path(folder, EXTRACTED).write_bytes(images.content)

    def _post(self, path: str, key: str | None = None, **options: Any) -> Any:
        return self.request("POST", path, headers={"Idempotency-Key": key or str(uuid.uuid4())}, **options).json()

    def _upload(self, path: str, file: Path, digest: Any, fields: dict[str, Any], on_upload: OnUpload | None) -> Any:
        """The bytes are sent only if the project lacks them."""
        try:
            return self._post(path, json=fields | {"sha256": digest.hexdigest()})
        except ServiceError as error:
            if [fault.field for fault in error.problem.errors] != ["sha256"]:
                raise
        form = {
            name: value if value and isinstance(value, str) else json.dumps(value) for name, value in fields.items()
        }
        with _Watched(file, on_upload) as stream:
            return self._post(path, data=form, files={"file": ("upload", stream)})


class _Watched(io.FileIO):
    def __init__(self, file: Path, on_upload: OnUpload | None) -> None:
        super().__init__(file)
        self._on_upload, self._size = on_upload, file.stat().st_size

    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        if self._on_upload and chunk:
            self._on_upload(self.tell(), self._size)
        return chunk


def _digest(file: Path) -> Any:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256")


def _own_name(source: Path | str, digest: Any, fields: dict[str, Any]) -> str:
    whole = digest.copy()
    whole.update(json.dumps(fields, sort_keys=True).encode())
    return _name(Path(source).resolve(), whole.hexdigest())


def _name(source: Path, digest: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", source.name.partition(".")[0]).strip("-_")[:60]
    return f"{stem or 'upload'}-{digest[:12]}"
