"""The commands and their options. The work is imported only when a command runs, to keep `--help` quick."""

import os
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from seepage import __version__
from seepage.errors import SeepageError, printable

ERROR = 2
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _option(panel: str | None, metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False, **more)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def seepage(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find out whether your own models leak their training data."""


@app.command()
def audit(
    context: typer.Context,
    model: Annotated[
        str,
        _option(None, "MODEL", "A file, folder, endpoint URL, hf://owner/name@commit or registered name."),
    ],
    non_members: Annotated[
        str | None, _option(None, "DATA", "Records from the same source that the model never saw.")
    ] = None,
    members: Annotated[
        str | None,
        _option(None, "DATA", "What the model was trained on: a file, folder, s3:// URI or registered name."),
    ] = None,
    previous: Annotated[list[str] | None, _option(None, "MODEL", "A version before an update, oldest first.")] = None,
    added: Annotated[
        list[str] | None, _option(None, "DATA", "The records that the update after each --previous added.")
    ] = None,
    removed: Annotated[
        list[str] | None, _option(None, "DATA", "In place of --added: the records that each update was to unlearn.")
    ] = None,
    attack: Annotated[
        list[str] | None,
        _option(None, "NAME[:option=value,...]", "By default every attack that the inputs allow."),
    ] = None,
    policy: Annotated[str | None, _option(None, "JSON|NAME", "The limits and requirements for the verdict.")] = None,
    seed: Annotated[int, _option(None, "N", "Seeds the sample and the folds.")] = 0,
    max_records: Annotated[
        int | None, _option(None, "N", "The sample taken from a larger set. By default 50,000.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    out: Annotated[
        Path | None,
        _option(None, "DIR", "Receives report.html, report.json and records.csv.", file_okay=False),
    ] = None,
    server: Annotated[
        str | None,
        _option(None, "URL", "A running service, with its key in SEEPAGE_API_KEY.", envvar="SEEPAGE_SERVER"),
    ] = None,
    recipe: Annotated[
        str | None, _option("Reference models", "JSON", "How the model was trained, so that others like it can be.")
    ] = None,
    base: Annotated[
        str | None, _option("Reference models", "MODEL", "The model that a fine-tuning started from.")
    ] = None,
    reference: Annotated[
        list[str] | None,
        _option("Reference models", "MODEL", "One that you trained in the same way, on other records."),
    ] = None,
    reference_members: Annotated[
        list[str] | None, _option("Reference models", "DATA", "What each --reference was trained on, or all of them.")
    ] = None,
    prompt: Annotated[
        list[str] | None, _option("Diffusion", "TEXT", "What to have the model draw. By default the captions.")
    ] = None,
    embedding: Annotated[
        str | None, _option("Diffusion", "MODEL", "A DINOv2 encoder, through which cropped copies are matched too.")
    ] = None,
    denoiser: Annotated[
        str | None, _option("Diffusion", "JSON", "The betas and prediction of a .pt2 network that takes a step.")
    ] = None,
    label: Annotated[
        str | None, _option("Data", "COLUMN", "The true class. By default `label`, `y`, `target` or `class`.")
    ] = None,
    id: Annotated[str | None, _option("Data", "COLUMN", "Identifies a record. By default `id`.")] = None,
    subject: Annotated[str | None, _option("Data", "COLUMN", "Whom a record is about. By default `subject`.")] = None,
    group: Annotated[str | None, _option("Data", "COLUMN", "Breaks the results down. By default `group`.")] = None,
    text: Annotated[str | None, _option("Data", "COLUMN", "What a text model reads. By default `text`.")] = None,
    columns: Annotated[str | None, _option("Data", "A,B,...", "Names for a table with no header row.")] = None,
    decimal: Annotated[str | None, _option("Data", "MARK", "'.' or ',', where numbers can be read both ways.")] = None,
    preprocessing: Annotated[str | None, _option("Model", "JSON", "How image files become the model's input.")] = None,
    max_tokens: Annotated[int | None, _option("Model", "N", "Where training cut texts short.")] = None,
    classes: Annotated[str | None, _option("Model", "A,B,...", "The class of each output column.")] = None,
    output: Annotated[
        str | None, _option("Model", "KIND", "logits, probabilities or labels, where a probe cannot tell.")
    ] = None,
    output_name: Annotated[str | None, _option("Model", "NAME", "Which of several outputs holds the scores.")] = None,
    architecture: Annotated[
        str | None, _option("Model", "MODEL", "The network that safetensors weights or a federated run fit.")
    ] = None,
    predictions: Annotated[
        str | None, _option("Model", "JSON", "Your own outputs for the first non-members, to be reproduced.")
    ] = None,
    endpoint: Annotated[
        str | None, _option("Endpoint", "JSON", "Its protocol, mapping, batch size, rate limit and budget.")
    ] = None,
    inputs: Annotated[
        str | None, _option("Endpoint", "JSON", "What it takes, where the data does not show it.")
    ] = None,
    header: Annotated[
        list[str] | None,
        _option("Endpoint", "'NAME: VALUE'", "Sent with each request. $VARIABLES are filled in."),
    ] = None,
    snapshot: Annotated[
        str | None, _option("Endpoint", "NAME", "Keep its answers as a model, to be a later --previous.")
    ] = None,
    snapshot_data: Annotated[
        list[str] | None,
        _option("Endpoint", "DATA", "More records for the snapshot, such as those about to be added."),
    ] = None,
) -> None:
    """Audit a model. Exit status: 0 pass, 1 fail, 2 error, 3 inconclusive.

    A JSON option takes the text itself or the path of a file.
    """
    from seepage.cli.audit import run_audit

    raise typer.Exit(run_audit(context.params))


@app.command()
def serve(
    host: Annotated[str | None, _option(None, "ADDRESS", "By default 127.0.0.1: this machine only.")] = None,
    port: Annotated[int | None, _option(None, "N", "By default 8000.")] = None,
    data_dir: Annotated[Path | None, _option(None, "DIR", "By default ~/.local/share/seepage.")] = None,
) -> None:
    """Run the API. Unless SEEPAGE_BROKER_URL is set, it runs its own worker too."""
    _become("serve", SEEPAGE_HOST=host, SEEPAGE_PORT=port, SEEPAGE_DATA_DIR=data_dir)


@app.command()
def worker() -> None:
    """Run jobs from the broker at SEEPAGE_BROKER_URL, on a GPU if there is one."""
    _become("worker")


@app.command()
def migrate() -> None:
    """Create or upgrade the database's schema."""
    _become("administer")


@app.command()
def admin_key(
    project: Annotated[str, _option(None, "NAME", "It is created if it is new.")] = "default",
) -> None:
    """Print a new admin key. Run it with the service's own settings."""
    _become("administer", project)


def _become(*arguments: str, **settings: object) -> NoReturn:
    from seepage.service import service_command

    command = service_command(*arguments)
    os.execve(
        command[0],
        command,
        os.environ | {name: str(value) for name, value in settings.items() if value is not None},
    )


def main() -> None:
    # Status 1 means "the model leaks", so no error may leave with it.
    try:
        app()
    except (SeepageError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(ERROR)
    except Exception:
        traceback.print_exc()
        sys.exit(ERROR)
