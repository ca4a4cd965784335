"""`seepage audit`: register what is given by path, submit, wait and report, all over HTTP."""

import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from seepage.cli import arguments as read
from seepage.cli.arguments import HUB, S3, Arguments, flag, is_local, is_url
from seepage.cli.common import EXIT_STATUS
from seepage.cli.display import Activity, show_plan, show_report
from seepage.client import Client
from seepage.errors import Fault, InputError, SeepageError
from seepage.outputs import EXPORTS, EXTRACTED, FILES
from seepage.schemas.jobs import JobRequest
from seepage.service import embedded

MODEL_OPTIONS = ("model", "previous", "architecture", "base", "reference", "embedding")
DATA_OPTIONS = ("members", "non_members", "added", "removed", "snapshot_data", "reference_members")


def run_audit(arguments: Arguments) -> int:
    _check(arguments)
    out = arguments["out"] and Path(arguments["out"])
    if out and not arguments["dry_run"]:
        out.mkdir(parents=True, exist_ok=True)
        # If this audit breaks, an earlier one's verdict must not be taken for its own.
        for name in (*FILES, *EXPORTS.values(), EXTRACTED):
            (out / name).unlink(missing_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Activity() as activity, _connect(arguments) as client:
            request = _register(client, arguments, activity)
            if arguments["dry_run"]:
                plan = client.plan(request)
                activity.stop()
                show_plan(plan)
                return 0
            report = client.run(request, activity.follow)
            if out:
                client.download(report.job, out, arguments["export"] or ())
            activity.stop()
            show_report(report, out)
    except KeyboardInterrupt:
        raise SeepageError("The audit was interrupted.") from None
    return EXIT_STATUS[report.verdict]


def _sources(arguments: Arguments, options: tuple[str, ...]) -> list[tuple[str, str]]:
    given = {name: arguments[name] or () for name in options}
    return [
        (name, source) for name, value in given.items() for source in ([value] if isinstance(value, str) else value)
    ]


def _check(arguments: Arguments) -> None:
    """Find what can be found before the service starts."""
    faults = []
    stored = arguments["server"] or os.environ.get("SEEPAGE_DATA_DIR")
    models, data = _sources(arguments, MODEL_OPTIONS), _sources(arguments, DATA_OPTIONS)
    for name, source in models + data:
        if _is_name(source) and (not stored or "/" in source):
            faults.append(
                Fault(flag(name), f"There is no file or folder '{source}'. A registered name needs --server.")
            )
    if arguments["export"] and not arguments["out"]:
        faults.append(Fault("--export", "It needs --out, the folder to write to."))
    change = _change(arguments)
    if arguments["added"] and arguments["removed"]:
        faults.append(Fault("--removed", "It cannot go with --added. Audit the two kinds of update separately."))
    elif len(arguments["previous"] or ()) != len(arguments[change] or ()):
        faults.append(Fault(flag(change), f"Give one for each --previous: the records that the next update {change}."))
    references = len(arguments["reference"] or ())
    if len(arguments["reference_members"] or ()) not in (references, min(references, 1)):
        faults.append(Fault("--reference-members", "Give one for each --reference, or one for all of them."))
    if arguments["non_members"] and not arguments["members"] and not arguments[change]:
        faults.append(Fault("--members", "Give the records that the model was trained on, or --previous and --added."))
    if arguments["snapshot"] and not stored:
        faults.append(
            Fault("--snapshot", "It would be lost when the audit ends. Use --server or set SEEPAGE_DATA_DIR.")
        )
    for sources, fields in ((models, read.model_fields(arguments)), (data, read.dataset_fields(arguments))):
        if all(_is_name(source) for _, source in sources):
            faults += [
                Fault(flag(name), "It is fixed at registration, so it cannot apply to a registered name.")
                for name in fields
            ]
    if not any(is_url(source) for _, source in models):
        faults += [
            Fault(flag(name), "It applies only to a model given by URL.")
            for name in ("endpoint", "inputs", "header")
            if arguments[name]
        ]
    if faults:
        raise InputError(*faults)


def _change(arguments: Arguments) -> str:
    return "removed" if arguments["removed"] else "added"


def _is_name(source: str) -> bool:
    return not (is_url(source) or source.startswith((HUB, S3)) or is_local(source))


def _connect(arguments: Arguments) -> AbstractContextManager[Client]:
    if arguments["server"]:
        return Client(arguments["server"])
    # The embedded service may reach just what the command names.
    sources = [source for _, source in _sources(arguments, MODEL_OPTIONS + DATA_OPTIONS)]
    hosts = [urlsplit(source).netloc.rpartition("@")[2] for source in sources if is_url(source)]
    hosts += [
        urlsplit(os.environ.get("HF_ENDPOINT", "https://huggingface.co")).netloc
        for source in sources
        if source.startswith(HUB)
    ]
    return embedded(hosts, [source for source in sources if source.startswith(S3)])


def _register(client: Client, arguments: Arguments, activity: Activity) -> JobRequest:
    attacks = [read.read_attack(text) for text in arguments["attack"] or ()]
    recipe = read.read_json(arguments, "recipe")

    @contextmanager
    def reading(option: str, source: str) -> Iterator[None]:
        shown = source.partition("?")[0].rpartition("@")[2] if is_url(source) else source
        activity.show(f"reading {shown}")
        try:
            yield
        except SeepageError as error:
            raise SeepageError(f"{flag(option)} {shown}: {str(error).removeprefix('file: ')}") from error

    def dataset(option: str, source: str) -> str:
        with reading(option, source):
            if _is_name(source):
                return source
            return client.register_dataset(source, on_upload=activity.uploaded, **read.dataset_fields(arguments)).name

    def model(option: str, source: str, **fields: Any) -> str:
        if _is_name(source):
            return source
        fields |= read.model_fields(arguments) | {"sample": non_members}
        with reading(option, source):
            if is_url(source):
                return client.register_model(**fields, **read.endpoint_fields(arguments, source)).ref
            if source.startswith(HUB):
                return client.register_model(hub=source.removeprefix(HUB), **fields).ref
            fields |= weights if read.is_bare(source) else {}
            return client.register_model(source, on_upload=activity.uploaded, **fields).ref

    non_members = arguments["non_members"] and dataset("non_members", arguments["non_members"])
    weights: dict[str, str] = {}
    if arguments["architecture"]:
        weights["architecture"] = model("architecture", arguments["architecture"])
    # A dry run sends no record to an endpoint, and checking predictions would.
    checked = not (arguments["dry_run"] and is_url(arguments["model"]))
    change = _change(arguments)
    updates = zip(arguments["previous"] or (), arguments[change] or (), strict=True)
    trained_on = cycle([dataset("reference_members", source) for source in arguments["reference_members"] or ()])
    extra = [dataset("snapshot_data", source) for source in arguments["snapshot_data"] or ()]
    return JobRequest(
        model=model(
            "model",
            arguments["model"],
            predictions=read.read_json(arguments, "predictions") if checked else None,
        ),
        members=arguments["members"] and dataset("members", arguments["members"]),
        non_members=non_members,
        updates=[
            {"previous": model("previous", previous), change: dataset(change, data)} for previous, data in updates
        ],
        attacks=attacks,
        recipe=recipe,
        base=arguments["base"] and model("base", arguments["base"]),
        references=[
            {"model": model("reference", source), "members": next(trained_on)}
            for source in arguments["reference"] or ()
        ],
        prompts=arguments["prompt"] or [],
        embedding=arguments["embedding"] and model("embedding", arguments["embedding"]),
        policy=read.read_policy(arguments),
        seed=arguments["seed"],
        max_records=arguments["max_records"],
        snapshot=arguments["snapshot"] and {"name": arguments["snapshot"], "datasets": extra},
    )
