"""The commands and their options. The work is imported only when a command runs, to keep `--help` quick."""

import os
import sys
import traceback
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from seepage import __version__
from seepage.cli import resources
from seepage.cli.common import ERROR, Exports, Server, option
from seepage.errors import InputError, SeepageError, printable
from seepage.importing import importing

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for group in resources.GROUPS:
    app.add_typer(group, no_args_is_help=True, rich_help_panel="On a running service")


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
        option(None, "MODEL", "A file, folder, endpoint URL, hf://owner/name@commit or registered name."),
    ],
    non_members: Annotated[
        str | None, option(None, "DATA", "Records from the same source that the model never saw.")
    ] = None,
    members: Annotated[
        str | None,
        option(None, "DATA", "What the model was trained on: a file, folder, s3:// URI or registered name."),
    ] = None,
    previous: Annotated[list[str] | None, option(None, "MODEL", "A version before an update, oldest first.")] = None,
    added: Annotated[
        list[str] | None, option(None, "DATA", "The records that the update after each --previous added.")
    ] = None,
    removed: Annotated[
        list[str] | None, option(None, "DATA", "In place of --added: the records that each update was to unlearn.")
    ] = None,
    attack: Annotated[
        list[str] | None,
        option(None, "NAME[:option=value,...]", "By default every attack that the inputs allow."),
    ] = None,
    policy: Annotated[str | None, option(None, "JSON|NAME", "The limits and requirements for the verdict.")] = None,
    seed: Annotated[int, option(None, "N", "Seeds the sample and the folds.")] = 0,
    max_records: Annotated[
        int | None, option(None, "N", "The sample taken from a larger set. By default 50,000.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    out: Annotated[
        Path | None,
        option(None, "DIR", "Receives report.html, report.json and records.csv.", file_okay=False),
    ] = None,
    export: Exports = None,
    server: Server = None,
    recipe: Annotated[
        str | None, option("Reference models", "JSON", "How the model was trained, so that others like it can be.")
    ] = None,
    base: Annotated[
        str | None, option("Reference models", "MODEL", "The model that a fine-tuning started from.")
    ] = None,
    reference: Annotated[
        list[str] | None,
        option("Reference models", "MODEL", "One that you trained in the same way, on other records."),
    ] = None,
    reference_members: Annotated[
        list[str] | None, option("Reference models", "DATA", "What each --reference was trained on, or all of them.")
    ] = None,
    prompt: Annotated[
        list[str] | None, option("Diffusion", "TEXT", "What to have the model draw. By default the captions.")
    ] = None,
    embedding: Annotated[
        str | None, option("Diffusion", "MODEL", "A DINOv2 encoder, through which cropped copies are matched too.")
    ] = None,
    denoiser: Annotated[
        str | None, option("Diffusion", "JSON", "The betas and prediction of a .pt2 network that takes a step.")
    ] = None,
    label: Annotated[
        str | None, option("Data", "COLUMN", "The true class. By default `label`, `y`, `target` or `class`.")
    ] = None,
    id: Annotated[str | None, option("Data", "COLUMN", "Identifies a record. By default `id`.")] = None,
    subject: Annotated[str | None, option("Data", "COLUMN", "Whom a record is about. By default `subject`.")] = None,
    group: Annotated[str | None, option("Data", "COLUMN", "Breaks the results down. By default `group`.")] = None,
    text: Annotated[str | None, option("Data", "COLUMN", "What a text model reads. By default `text`.")] = None,
    columns: Annotated[str | None, option("Data", "A,B,...", "Names for a table with no header row.")] = None,
    decimal: Annotated[str | None, option("Data", "MARK", "'.' or ',', where numbers can be read both ways.")] = None,
    preprocessing: Annotated[str | None, option("Model", "JSON", "How image files become the model's input.")] = None,
    max_tokens: Annotated[int | None, option("Model", "N", "Where training cut texts short.")] = None,
    classes: Annotated[str | None, option("Model", "A,B,...", "The class of each output column.")] = None,
    output: Annotated[
        str | None, option("Model", "KIND", "logits, probabilities or labels, where a probe cannot tell.")
    ] = None,
    output_name: Annotated[str | None, option("Model", "NAME", "Which of several outputs holds the scores.")] = None,
    architecture: Annotated[
        str | None, option("Model", "MODEL", "The network that safetensors weights or a federated run fit.")
    ] = None,
    predictions: Annotated[
        str | None, option("Model", "JSON", "Your own outputs for the first non-members, to be reproduced.")
    ] = None,
    endpoint: Annotated[
        str | None, option("Endpoint", "JSON", "Its protocol, mapping, batch size, rate limit and budget.")
    ] = None,
    inputs: Annotated[str | None, option("Endpoint", "JSON", "What it takes, where the data does not show it.")] = None,
    header: Annotated[
        list[str] | None,
        option("Endpoint", "'NAME: VALUE'", "Sent with each request. $VARIABLES are filled in."),
    ] = None,
    snapshot: Annotated[
        str | None, option("Endpoint", "NAME", "Keep its answers as a model, to be a later --previous.")
    ] = None,
    snapshot_data: Annotated[
        list[str] | None,
        option("Endpoint", "DATA", "More records for the snapshot, such as those about to be added."),
    ] = None,
) -> None:
    """Audit a model. Exit status: 0 pass, 1 fail, 2 error, 3 inconclusive.

    A JSON option takes the text itself or the path of a file.
    """
    with importing():
        from seepage.cli.audit import run_audit

    raise typer.Exit(run_audit(context.params))


@app.command()
def serve(
    host: Annotated[str | None, option(None, "ADDRESS", "By default 127.0.0.1: this machine only.")] = None,
    port: Annotated[int | None, option(None, "N", "By default 8000.")] = None,
    data_dir: Annotated[Path | None, option(None, "DIR", "By default ~/.local/share/seepage.")] = None,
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
    project: Annotated[str, option(None, "NAME", "It is created if it is new.")] = "default",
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
    except Exception as error:
        from pydantic import ValidationError

        from seepage.schemas.base import faults_of

        shown = InputError(*faults_of(error.errors())) if isinstance(error, ValidationError) else error
        if isinstance(shown, SeepageError | OSError):
            print(f"Error: {printable(str(shown))}", file=sys.stderr)
        else:
            traceback.print_exc()
        sys.exit(ERROR)
