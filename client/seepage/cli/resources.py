"""Commands for what a running service holds. Each prints a table, or with `--json` the service's own objects."""

import json
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from seepage.cli.common import ERROR, EXIT_STATUS, Exports, Server, option

if TYPE_CHECKING:
    from seepage.client import Client

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, option(None, "N", "The newest so many. By default 50.", min=1)]
Settings = Annotated[str | None, option(None, "JSON", "Further fields of the request, or the path of a file of them.")]

# By heading, the dotted path to each column of a resource's table.
COLUMNS = {
    "models": {"name": "name", "latest version": "latest_version"},
    "versions": {"model": "model", "version": "version", "format": "info.format", "output": "info.output"},
    "datasets": {"name": "name", "kind": "info.kind", "records": "info.records", "bytes": "size"},
    "jobs": {"id": "id", "model": "request.model", "status": "status", "verdict": "verdict", "error": "error"},
    "keys": {"id": "id", "name": "name", "role": "role", "revoked": "revoked_at"},
    "hooks": {"name": "name", "kind": "settings.kind", "source": "settings.source", "error": "error"},
    "pulls": {"version": "version", "state": "state", "model": "model", "job": "job", "note": "note"},
    "events": {"time": "at", "action": "action", "subject": "subject", "by": "actor"},
    "callbacks": {"name": "name", "host": "host", "active": "active", "error": "error"},
}

models = typer.Typer(name="models", help="Register, list and delete models.")
datasets = typer.Typer(name="datasets", help="Register, list and delete datasets.")
jobs = typer.Typer(name="jobs", help="Submit jobs, follow them, and fetch their results.")
keys = typer.Typer(name="keys", help="Create, list and revoke keys.")
hooks = typer.Typer(name="hooks", help="Have a registry's new versions audited.")
callbacks = typer.Typer(name="callbacks", help="Have ended jobs announced.")
events = typer.Typer(name="events", help="Read and verify the history.")
GROUPS = (models, datasets, jobs, keys, hooks, callbacks, events)


def _client(server: str | None) -> "Client":
    from seepage.client import Client

    return Client(server)


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _settings(text: str | None) -> dict[str, Any]:
    from seepage.cli.arguments import read_json

    if not isinstance(fields := read_json({"settings": text}, "settings") or {}, dict):
        raise typer.BadParameter("It must be a JSON object.", param_hint="--settings")
    return fields


def _print(found: Any, kind: str, as_json: bool) -> None:
    """One object, or a list of them."""
    found = found.model_dump(mode="json") if hasattr(found, "model_dump") else found
    if as_json:
        return print(json.dumps(found, indent=2))
    from seepage.cli.display import show_table

    items = [found] if isinstance(found, Mapping) else found
    paths = {heading: path.split(".") for heading, path in COLUMNS[kind].items()}
    show_table([{heading: reduce(getitem, path, item) for heading, path in paths.items()} for item in items])
    for name in ("trigger_url", "secret"):
        if isinstance(found, Mapping) and name in found:
            print(f"{name}: {found[name]}")
    return None


def _list(server: str | None, path: str, limit: int, as_json: bool, **filters: str | None) -> None:
    _print(list(islice(_client(server).items(path, **filters), limit)), path.rpartition("/")[2], as_json)


def _add_usual(group: typer.Typer, *verbs: str) -> None:
    kind = str(group.info.name)

    def list_(limit: Limit = 50, as_json: Json = False, server: Server = None) -> None:
        """List them, newest first."""
        _list(server, f"/{kind}", limit, as_json)

    def show(name: str, as_json: Json = False, server: Server = None) -> None:
        """Show one."""
        _print(_client(server).request("GET", _path(kind, name)).json(), kind, as_json)

    def delete(name: str, as_json: Json = False, server: Server = None) -> None:
        """Remove one. Deleting a dataset, a model or a NAME:VERSION removes the results that used it too."""
        name, colon, version = name.partition(":")
        _client(server).request("DELETE", _path(kind, name, *(["versions", version] if colon else [])))
        print("null" if as_json else "Done.")

    def save(name: str, settings: Settings = None, as_json: Json = False, server: Server = None) -> None:
        """Create or replace one, and show its secret."""
        _print(_client(server).request("PUT", _path(kind, name), json=_settings(settings)).json(), kind, as_json)

    commands: dict[str, Callable[..., None]] = {
        "list": list_,
        "show": show,
        "delete": delete,
        "revoke": delete,
        "save": save,
    }
    for verb in verbs:
        group.command(verb, help="End a key, by its id." if verb == "revoke" else None)(commands[verb])


_add_usual(models, "list", "delete")
_add_usual(datasets, "list", "show", "delete")
_add_usual(events, "list")
_add_usual(jobs, "show")
_add_usual(keys, "list", "revoke")
_add_usual(hooks, "save", "list", "show", "delete")
_add_usual(callbacks, "save", "list", "delete")


@datasets.command("register")
def register_dataset(
    name: str, source: str, settings: Settings = None, as_json: Json = False, server: Server = None
) -> None:
    """SOURCE is a file, a folder or an s3:// URI."""
    from seepage.cli.display import Activity

    with Activity() as activity:
        dataset = _client(server).register_dataset(source, name, on_upload=activity.uploaded, **_settings(settings))
    _print(dataset, "datasets", as_json)


@models.command("register")
def register_model(
    name: str, source: str, settings: Settings = None, as_json: Json = False, server: Server = None
) -> None:
    """Add a version. SOURCE is a file, a folder, an endpoint's URL or hf://owner/name@commit."""
    from seepage.cli.arguments import HUB, is_url
    from seepage.cli.display import Activity

    fields, file = _settings(settings), None
    if is_url(source):
        fields["endpoint"] = fields.get("endpoint", {}) | {"url": source}
    elif source.startswith(HUB):
        fields["hub"] = source.removeprefix(HUB)
    else:
        file = source
    with Activity() as activity:
        version = _client(server).register_model(file, name, on_upload=activity.uploaded, **fields)
    _print(version, "versions", as_json)


@models.command("show")
def show_model(name: str, limit: Limit = 50, as_json: Json = False, server: Server = None) -> None:
    """List a model's versions, or show one NAME:VERSION."""
    name, colon, version = name.partition(":")
    if not colon:
        return _list(server, _path("models", name, "versions"), limit, as_json)
    return _print(
        _client(server).request("GET", _path("models", name, "versions", version)).json(), "versions", as_json
    )


@hooks.command("pulls")
def list_pulls(name: str, limit: Limit = 50, as_json: Json = False, server: Server = None) -> None:
    """List the versions that a hook has heard of, and what became of each."""
    _list(server, _path("hooks", name, "pulls"), limit, as_json)


@keys.command("create")
def create_key(
    name: str,
    role: Annotated[str, option(None, "KIND", "read, submit or admin. By default submit.")] = "submit",
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Make a key, and show its secret this once."""
    _print(_client(server).request("POST", "/keys", json={"name": name, "role": role}).json(), "keys", as_json)


@jobs.command("list")
def list_jobs(
    status: str | None = None,
    verdict: str | None = None,
    model: str | None = None,
    limit: Limit = 50,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """List them, newest first."""
    _list(server, "/jobs", limit, as_json, status=status, verdict=verdict, model=model)


@jobs.command("submit")
def submit_job(
    model: str,
    members: str | None = None,
    non_members: str | None = None,
    settings: Settings = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Queue an audit of registered inputs, and return at once."""
    from seepage.schemas.jobs import JobRequest

    fields = {"model": model, "members": members, "non_members": non_members} | _settings(settings)
    _print(_client(server).submit(JobRequest.model_validate(fields)), "jobs", as_json)


@jobs.command("wait")
def wait_for_job(job: str, as_json: Json = False, server: Server = None) -> None:
    """Wait for its end. Exit status: 0 pass, 1 fail, 2 error, 3 inconclusive."""
    from seepage.cli.display import Activity

    with Activity() as activity:
        state = _client(server).wait(quote(job, safe=""), activity.follow)
    _print(state, "jobs", as_json)
    raise typer.Exit(EXIT_STATUS.get(state.verdict or "", ERROR))


@jobs.command("cancel")
def cancel_job(job: str, as_json: Json = False, server: Server = None) -> None:
    """Stop a job that is queued or running."""
    _print(_client(server).cancel(quote(job, safe="")), "jobs", as_json)


@jobs.command("download")
def download_job(job: str, folder: Path, export: Exports = None, server: Server = None) -> None:
    """Write report.html, report.json and records.csv."""
    kinds: Any = export or ()
    _client(server).download(quote(job, safe=""), folder, kinds)


@events.command("verify")
def verify_events(
    known: Annotated[str | None, option(None, "HASH", "The newest hash that an earlier run printed.")] = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Check the project's hash chain. Exit status: 0 whole, 1 altered, 2 error."""
    from seepage.history import BrokenChainError, verify
    from seepage.schemas.access import Event

    try:
        count, head = verify(map(Event.model_validate, _client(server).items("/events", limit=500)), known)
    except BrokenChainError as error:
        print(json.dumps({"error": str(error)}) if as_json else error)
        raise typer.Exit(1) from None
    print(json.dumps({"events": count, "hash": head}) if as_json else f"All {count:,} events are whole, up to {head}")
