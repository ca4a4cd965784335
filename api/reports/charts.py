"""The geometry of every chart. `templates/report/chart.html` draws it as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from seepage.schemas.reports import Curve, Distribution, Report

Line = list[tuple[float, float]]
MOST_LINES, MOST_TICKS = 12, 8


@dataclass(frozen=True)
class Chart:
    """Positions run from 0 to 1 on both axes."""

    lines: dict[str, Line]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    diagonal: bool = False
    marked: bool = False
    """Whether each point gets a dot."""
    bands: dict[str, Line] = field(default_factory=dict)
    """Outlines to shade, by the name of their line."""


def roc_chart(report: Report) -> Chart:
    results = report.memberships
    decades = min(max(int(math.log10(max(result.non_members for result in results.values()))), 2), 5)

    def place(rate: float) -> float:
        return 1 + math.log10(max(rate, 10**-decades)) / decades

    def steps(curve: Curve) -> Line:
        """The best TPR within each FPR: a tie is a step, not a slope."""
        corners = [(place(fpr), place(tpr)) for fpr, tpr in zip(curve.fpr, curve.tpr, strict=True)]
        corners = corners[sum(x == 0 for x, _ in corners) - 1 :]
        pairs = zip([corners[0], *corners], corners, strict=False)
        return [point for (_, below), (x, y) in pairs for point in ((x, below), (x, y))]

    def outline(curve: Curve) -> Line:
        band = [(place(fpr), place(low), place(high)) for fpr, low, high in curve.band if fpr >= 10**-decades]
        return [*((x, low) for x, low, _ in band), (1, 1), *((x, high) for x, _, high in reversed(band))]

    ticks = {f"{100 * 10**-power:g}%": place(10**-power) for power in range(decades + 1)}
    names = sorted(results, key=lambda name: name != report.strongest)
    lines = {name: steps(results[name].roc) for name in names}
    return Chart(lines, ticks, ticks, diagonal=True, bands={names[0]: outline(results[names[0]].roc)})


def distribution_chart(scores: Distribution) -> Chart:
    """Shares on a log axis, since a leak is usually in the tail."""
    sides, bins = {"training records": scores.members, "non-members": scores.non_members}, len(scores.members)
    decades = math.ceil(math.log10(max(map(sum, sides.values())) + 1))

    def steps(counts: Sequence[int]) -> Line:
        heights = [1 + math.log10(count / sum(counts)) / decades if count else 0 for count in counts]
        return [((at + edge) / bins, height) for at, height in enumerate(heights) for edge in (0, 1)]

    x_ticks = {f"{scores.lowest + at / 4 * (scores.highest - scores.lowest):.3g}": at / 4 for at in range(5)}
    y_ticks = {f"{100 * 10**-power:g}%": 1 - power / decades for power in range(decades + 1)}
    return Chart({name: steps(counts) for name, counts in sides.items()}, x_ticks, y_ticks)


def series_chart(
    labels: Sequence[object], series: Mapping[str, Sequence[float | None]], lowest: float = 0, highest: float = 1
) -> Chart:
    """Values at evenly spaced, labelled places."""
    places = [at / (len(labels) - 1) if len(labels) > 1 else 0.5 for at in range(len(labels))]
    height = _scale(lowest, highest)
    lines = {
        name: [(x, height(value)) for x, value in zip(places, values, strict=True) if value is not None]
        for name, values in list(series.items())[:MOST_LINES]
    }
    x_ticks = dict(list(zip(map(str, labels), places, strict=True))[:: math.ceil(len(labels) / MOST_TICKS) or 1])
    return Chart(
        {name: line for name, line in lines.items() if line}, x_ticks, _even_ticks(lowest, highest), marked=True
    )


def rounds_chart(rounds: Sequence[int], clients: Mapping[str, Mapping[str, float | None]]) -> Chart:
    return series_chart(rounds, {name: [aucs.get(str(it)) for it in rounds] for name, aucs in clients.items()}, 0.4)


def yield_chart(report: Report) -> Chart:
    drawn = {name: result.progression for name, result in report.extractions.items() if result.progression}
    decades = math.ceil(math.log10(max(2, *(tallies[-1].candidates for tallies in drawn.values()))))
    most = max(max(tallies[-1].extracted, tallies[-1].control_matches) for tallies in drawn.values())
    height = _scale(0, top := 4 * math.ceil(max(most, 1) / 4))
    lines = {
        label: [(math.log10(tally.candidates) / decades, height(getattr(tally, count))) for tally in tallies]
        for name, tallies in drawn.items()
        for label, count in ((name, "extracted"), (f"{name}, control", "control_matches"))
    }
    return Chart(lines, {f"{10**power:,}": power / decades for power in range(decades + 1)}, _even_ticks(0, top))


def _scale(lowest: float, highest: float) -> Callable[[float], float]:
    return lambda value: min(max((value - lowest) / (highest - lowest), 0), 1)


def _even_ticks(lowest: float, highest: float) -> dict[str, float]:
    return {f"{lowest + at / 4 * (highest - lowest):g}": at / 4 for at in range(5)}
