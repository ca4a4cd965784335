"""The HTML report: one page with no script and no outside asset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from seepage.schemas.reports import Curve, Report, SliceFigures
from seepage.wording import figure, headline

CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
MOST_SLICES = 15
# Okabe and Ito's colours. Each line also has its own dashes, so that colour is never the only signal.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9", "#777777")
DASHES = ("none", "8 3", "2 3", "10 3 2 3", "4 4")

_templates = Environment(
    loader=PackageLoader("api"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["figure"] = figure


@dataclass(frozen=True)
class Chart:
    """Positions run from 0 to 1 on both axes."""

    lines: dict[str, list[tuple[float, float]]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    diagonal: bool = False


def render_report(report: Report) -> str:
    decay = {
        name: _decay_chart(result.details["decay"])
        for name, result in report.memberships.items()
        if "decay" in result.details
    }
    return _templates.get_template("report.html").render(
        report=report,
        headline=headline(report),
        roc=_roc_chart(report),
        decay=decay,
        slices=_most_exposed(report),
        colours=COLOURS,
        dashes=DASHES,
        content_policy=CONTENT_POLICY,
    )


def _roc_chart(report: Report) -> Chart:
    most = max((result.non_members for result in report.memberships.values()), default=10)
    decades = min(max(int(math.log10(most)), 2), 5)

    def place(rate: float) -> float:
        return 1 + math.log10(max(rate, 10**-decades)) / decades

    def steps(curve: Curve) -> list[tuple[float, float]]:
        """The best TPR within each FPR: a tie is a step, not a slope."""
        corners = [(place(fpr), place(tpr)) for fpr, tpr in zip(curve.fpr, curve.tpr, strict=True)]
        return [
            point
            for (_, below), (x, y) in zip([corners[0], *corners], corners, strict=False)
            for point in ((x, below), (x, y))
        ]

    ticks = {f"{100 * 10**-power:g}%": place(10**-power) for power in range(decades + 1)}
    return Chart({name: steps(result.roc) for name, result in report.memberships.items()}, ticks, ticks, diagonal=True)


def _decay_chart(curves: dict[str, Sequence[float]]) -> Chart:
    last = len(curves["members"]) - 1
    lines = {
        name.replace("_", "-"): [(step / last, value) for step, value in enumerate(curve)]
        for name, curve in curves.items()
    }
    return Chart(lines, {str(step): step / last for step in range(last + 1)}, {f"{q / 4:g}": q / 4 for q in range(5)})


def _most_exposed(report: Report) -> list[tuple[str, SliceFigures]]:
    """For each class, group and update, the attack with the highest lower bound on its AUC."""
    pairs = [(name, part) for name, result in report.memberships.items() for part in result.breakdown]
    best: dict[tuple[str, str], tuple[str, SliceFigures]] = {}
    for name, part in sorted(pairs, key=lambda pair: -(pair[1].auc.low or 0)):
        best.setdefault((part.by, part.name), (name, part))
    kinds = ("update", "group", "class")
    return [pair for kind in kinds for pair in [pair for pair in best.values() if pair[1].by == kind][:MOST_SLICES]]
