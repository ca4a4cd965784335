"""Register a dataset or a model version. A runner reads it first, and nothing is stored unless it is sound."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import HttpUrl

from api.deps import Service
from api.downloads import download_from_hub, download_from_s3
from seepage.errors import Fault, InputError, blaming
from seepage.schemas.datasets import Dataset, DatasetInfo, DatasetRequest, DatasetSpec
from seepage.schemas.models import ModelInfo, ModelSpec, ModelVersion, VersionRequest
from store.blobs import Shelf, Staged
from store.credentials import encrypt
from store.database import Store
from store.datasets import add_dataset, find_dataset, same_dataset
from store.events import Actor
from store.models import add_version, find_version, replayed_version
from workers.runner.protocol import Credentials, InspectDataset, InspectModel, ModelSource, Task
from workers.sources import data_source, model_source


def register_dataset(
    service: Service, actor: Actor, asked: DatasetRequest, file: Path | None, scratch: Path
) -> tuple[Dataset, bool]:
    """The dataset, and whether it is new."""
    store = service.store
    file = file or _known_file(store, actor, asked.sha256, scratch)
    if (file is None) == (asked.uri is None):
        raise InputError(Fault("file", "Give either a file, as in `curl -F file=@PATH`, or a `uri`."))
    with blaming("uri"):
        staged = Staged.of(file or download_from_s3(asked.uri or "", scratch, store.settings))
    spec = DatasetSpec(**asked.model_dump(exclude={"name", "uri", "sha256"}))
    with store.read() as session:
        if existing := same_dataset(session, actor.project_id, asked.name, staged.sha256, spec):
            return existing, False
    info = DatasetInfo.model_validate(_inspect(service, InspectDataset(path=staged.path, spec=spec), scratch))
    store.stage(actor.project_id, staged)
    with store.write() as session:
        return add_dataset(session, store.blobs, actor, asked.name, staged, spec, info), True


def register_version(
    service: Service,
    actor: Actor,
    name: str,
    asked: VersionRequest,
    file: Path | None,
    scratch: Path,
    idempotency_key: str | None = None,
) -> ModelVersion:
    store = service.store
    file = file or _known_file(store, actor, asked.sha256, scratch)
    _check_sources(asked, file)
    spec, credentials = _split_secrets(asked)
    source, shelf = ModelSource(spec=spec, credentials=credentials), Shelf(store.blobs, actor.project_id, scratch)
    with store.read() as session:
        with blaming("sample"):
            sample = data_source(shelf, find_dataset(session, actor.project_id, asked.sample)) if asked.sample else None
        if spec.architecture is not None:
            with blaming("architecture"):
                architecture = find_version(session, actor.project_id, spec.architecture)
            source.architecture = model_source(store.settings, shelf, architecture)
            _inherit(spec, source.architecture.spec, architecture.ref)
    with blaming("hub"):
        file = download_from_hub(spec.hub, scratch, store.settings) if spec.hub else file
    staged = Staged.of(file) if file else None
    with store.read() as session:
        if earlier := replayed_version(session, actor.project_id, name, idempotency_key, staged, spec):
            return earlier
    source.path = file
    shelf.fill()
    task = InspectModel(source=source, sample=sample, predictions=asked.predictions)
    with blaming("endpoint" if spec.endpoint else "file"):
        info = ModelInfo.model_validate(_inspect(service, task, scratch))
    if spec.architecture and info.format not in ("safetensors", "federated-run"):
        raise InputError(Fault("architecture", f"Only bare weights and runs take one, and this is {info.format}."))
    sealed = encrypt(store.settings, credentials.model_dump_json()) if credentials != Credentials() else None
    if staged:
        store.stage(actor.project_id, staged)
    with store.write() as session:
        return add_version(
            session, store.blobs, actor, name, staged, spec, info, credentials=sealed, idempotency_key=idempotency_key
        )


def _known_file(store: Store, actor: Actor, sha256: str | None, scratch: Path) -> Path | None:
    """A copy, which outlasts the deletion of whatever else has these bytes."""
    if sha256 is None:
        return None
    with suppress(FileNotFoundError):
        store.blobs.copy(actor.project_id, sha256, scratch / "known")
        return scratch / "known"
    raise InputError(Fault("sha256", "The project has no file with that hash. Upload the file."))


def _inspect(service: Service, task: Task, scratch: Path) -> Any:
    with service.inspecting:
        return service.launcher.ask(task, scratch)


def _check_sources(asked: VersionRequest, file: Path | None) -> None:
    faults = []
    if [file, asked.endpoint, asked.hub].count(None) != 2:
        faults.append(Fault("file", "Give exactly one of a file, as in `curl -F file=@PATH`, `endpoint` and `hub`."))
    if asked.endpoint is None:
        faults += [
            Fault(name, "It applies only to an `endpoint`.") for name in ("headers", "inputs") if getattr(asked, name)
        ]
    elif asked.endpoint.url.username or asked.endpoint.url.password:
        faults.append(Fault("endpoint.url", "It holds a user name or password. Give credentials in `headers`."))
    if asked.predictions and not asked.sample:
        faults.append(Fault("predictions", "They are for the first records of a dataset. Name it as `sample`."))
    if faults:
        raise InputError(*faults)


def _split_secrets(asked: VersionRequest) -> tuple[ModelSpec, Credentials]:
    """A URL's query often holds a key, so it is kept with the headers."""
    spec = ModelSpec(**{name: getattr(asked, name) for name in ModelSpec.model_fields})
    if spec.endpoint is None:
        return spec, Credentials()
    url = urlsplit(str(spec.endpoint.url))
    spec.endpoint = spec.endpoint.model_copy(update={"url": HttpUrl(url._replace(query="", fragment="").geturl())})
    headers = {name: value.get_secret_value().strip() for name, value in asked.headers.items()}
    return spec, Credentials(headers=headers, query=url.query)


def _inherit(spec: ModelSpec, architecture: ModelSpec, ref: str) -> None:
    spec.architecture = ref
    for name in ("preprocessing", "max_tokens", "classes", "output", "output_name", "denoiser"):
        setattr(spec, name, getattr(spec, name) or getattr(architecture, name))
