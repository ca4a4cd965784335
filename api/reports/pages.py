"""HTML. The dashboard's result page and the self-contained report share their templates."""

import base64
import re
import zipfile
from pathlib import Path
from typing import IO, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from api.reports import charts
from seepage import wording
from seepage.schemas.reports import Report, SliceFigures

STATIC = Path(__file__).parent.parent / "static"
REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
MOST_SLICES = 15
MOST_IMAGES, MOST_IMAGE_BYTES = 48, 2**23


def most_exposed(report: Report) -> list[tuple[str, SliceFigures]]:
    """For each class, group and update, the attack with the highest lower bound on its AUC."""
    pairs = [(name, part) for name, result in report.memberships.items() for part in result.breakdown]
    best: dict[tuple[str, str], tuple[str, SliceFigures]] = {}
    for name, part in sorted(pairs, key=lambda pair: -(pair[1].auc.low or 0)):
        best.setdefault((part.by, part.name), (name, part))
    kinds = ("update", "group", "class")
    return [pair for kind in kinds for pair in [pair for pair in best.values() if pair[1].by == kind][:MOST_SLICES]]


def extracted_images(report: Report, archive: IO[bytes]) -> dict[str, str]:
    """The nearest copies, one for each source, as data URLs by caption."""
    found: dict[object, tuple[str, str]] = {}
    copies = [(image.distance, name, image.row) for name, it in report.extractions.items() for image in it.images]
    for distance, name, row in sorted(copies):
        found.setdefault(row, (f"{name}/row-{row}.png", f"Row {row}: L = {distance:.2f} ({name})"))
    for name, result in report.extractions.items():
        for clique in result.cliques:
            file = f"{name}/candidate-{clique.candidate}.png"
            found[file] = file, f"Candidate {clique.candidate}: drawn {clique.size} times or more, by {name}"
    images, room = {}, MOST_IMAGE_BYTES
    with zipfile.ZipFile(archive) as files:
        for file, caption in list(found.values())[:MOST_IMAGES]:
            if (room := room - files.getinfo(file).file_size) >= 0:
                images[caption] = f"data:image/png;base64,{base64.b64encode(files.read(file)).decode()}"
    return images


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


_templates = Environment(
    loader=FileSystemLoader([STATIC.with_name("templates"), STATIC]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"figure": wording.figure, "grouped": "{:,}".format, "prose": _prose}
_templates.globals |= {"charts": charts, "wording": wording, "most_exposed": most_exposed}


def render(template: str, **context: Any) -> str:
    return _templates.get_template(template).render(context)


def render_report(report: Report, images: dict[str, str]) -> str:
    return render("report/alone.html", report=report, images=images, content_policy=REPORT_POLICY)
