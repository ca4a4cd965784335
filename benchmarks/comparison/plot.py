"""Leakage found against time spent."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot, ticker
from matplotlib.lines import Line2D

from benchmarks.comparison.figures import IMAGES, TPR

STYLES = {
    "Seepage, default": ("#0072b2", "o"),
    "Seepage, outputs": ("#56b4e9", "D"),
    "Seepage, extraction": ("#0072b2", "*"),
    "SACRO-ML": ("#d55e00", "s"),
    "ART": ("#009e73", "^"),
    "diffusers": ("#cc79a7", "v"),
}


def plot(workloads: dict[str, dict[str, dict[str, list[float]]]], out: Path) -> None:
    """A point for each of a peer's settings, and for the best attack of each of our jobs."""
    figure, panels = pyplot.subplots(2, 3, figsize=(10, 6), layout="constrained")
    for panel in panels.flat[len(workloads) :]:
        panel.axis("off")
    for panel, (workload, rows) in zip(panels.flat, workloads.items(), strict=False):
        measure = IMAGES if workload == "diffusion" else TPR
        for tool, (colour, marker) in STYLES.items():
            points: dict[float, float] = {}
            for figures in (figures for row, figures in rows.items() if row.startswith(tool) and measure in figures):
                seconds = float(np.mean(figures["seconds"]))
                points[seconds] = max(points.get(seconds, 0), float(np.mean(figures[measure])))
            panel.scatter(list(points), list(points.values()), color=colour, marker=marker, clip_on=False)
        label = "Training images drawn" if measure == IMAGES else "TPR at 1% FPR"
        panel.set(title=workload, xlabel="Seconds", xscale="log", xlim=(0.03, 300), ylabel=label, ylim=0)
        panel.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    keys = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in STYLES.values()]
    panels.flat[-1].legend(keys, STYLES, loc="center", frameon=False)
    figure.savefig(out / "comparison.png", dpi=90)
