"""What the commands share. It imports nothing slow, to keep `--help` quick."""

from typing import Annotated, Any

import typer

from seepage.outputs import EXPORTS

ERROR = 2
EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


def option(panel: str | None, metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False, **more)


def _exports(names: list[str] | None) -> list[str] | None:
    if odd := set(names or ()) - EXPORTS.keys():
        raise typer.BadParameter(f"'{odd.pop()}' is not one of {', '.join(EXPORTS)}.")
    return names


Server = Annotated[
    str | None, option(None, "URL", "A running service, with its key in SEEPAGE_API_KEY.", envvar="SEEPAGE_SERVER")
]
Exports = Annotated[
    list[str] | None, option(None, "KIND", "Also write `junit`, `summary` or `model-card`.", callback=_exports)
]
