"""Leakage found against time spent."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot, ticker

STYLES = {"Seepage": ("#0072b2", "o"), "SACRO-ML": ("#d55e00", "s"), "ART": ("#009e73", "^")}


def plot(workloads: dict[str, dict[str, dict[str, list[float]]]], out: Path) -> None:
    """A point for each of a peer's settings, and for the best attack of each of our jobs."""
    figure, (panels,) = pyplot.subplots(
        1, len(workloads), figsize=(3.2 * len(workloads), 3.2), squeeze=False, layout="constrained"
    )
    for panel, (workload, rows) in zip(panels, workloads.items(), strict=True):
        for tool, (colour, marker) in STYLES.items():
            points: dict[float, float] = {}
            for figures in (figures for row, figures in rows.items() if row.startswith(tool)):
                seconds = float(np.mean(figures["seconds"]))
                points[seconds] = max(points.get(seconds, 0), float(np.mean(figures["TPR at 1.0%"])))
            panel.scatter(list(points), list(points.values()), color=colour, marker=marker, label=tool)
        panel.set(title=workload, xlabel="Seconds", xscale="log", ylim=0)
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        panel.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    panels[0].set_ylabel("TPR at 1% FPR")
    panels[0].legend()
    figure.savefig(out / "comparison.png", dpi=100)
