"""A private service for a benchmark's many trials, and a table of their means."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file
from torch import nn

import seepage
from benchmarks.common import run_job
from seepage.schemas.reports import MembershipResult, Report


class Lab:
    """It holds one dataset, whose records are named by their rows."""

    def __init__(self, client: seepage.Client, folder: Path, x: np.ndarray, y: np.ndarray) -> None:
        self.client, self.folder, self.x, self.y = client, folder, x, y
        self._architectures: dict[str, str] = {}

    def records(self, rows: np.ndarray, **annotations: np.ndarray) -> str:
        np.savez(self.folder / "records.npz", x=self.x[rows], y=self.y[rows], **annotations)
        return self.client.register_dataset(self.folder / "records.npz").name

    def model(self, network: nn.Module) -> str:
        save_file({name: value.contiguous() for name, value in network.state_dict().items()}, self.folder / "w")
        return self.client.register_model(self.folder / "w", architecture=self.architecture(network)).ref

    def architecture(self, network: nn.Module) -> str:
        """Exporting is slow, so each architecture is exported once, and models are weights for it."""
        if repr(network) not in self._architectures:
            exported = seepage.export_model(network, self.folder / "model.pt2", self.x)
            self._architectures[repr(network)] = self.client.register_model(exported).ref
        return self._architectures[repr(network)]

    def audit(self, model: str, members: str | None, non_members: str, attacks: dict[str, dict], **more: Any) -> Report:
        chosen = [{"name": name, "options": options} for name, options in attacks.items()]
        report = run_job(self.client, model, members, non_members, attacks=chosen, **more)
        if missing := attacks.keys() - report.results.keys():
            raise RuntimeError([omission.reason for omission in report.not_tested if omission.name in missing])
        return report


@contextmanager
def lab_for(x: np.ndarray, y: np.ndarray) -> Iterator[Lab]:
    with seepage.embedded() as client, tempfile.TemporaryDirectory() as folder:
        yield Lab(client, Path(folder), x, y)


def figures_of(result: MembershipResult) -> dict[str, float | None]:
    return {"accuracy": result.accuracy.value, "AUC": result.auc.value, "TPR at 1%": result.tpr_at_1pct_fpr.value}


class Table:
    def __init__(self, title: str) -> None:
        self.title = title
        self.rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, row: str, figures: dict[str, float | None]) -> None:
        for column, value in figures.items():
            if value is not None:
                self.rows[row][column].append(value)

    def show(self) -> None:
        print(f"\n{self.title}: mean ± standard error (trials)")
        for row, columns in self.rows.items():
            cells = (f"{column} {_summed_up(values)}" for column, values in columns.items())
            print(f"  {row}: {'; '.join(cells)}", flush=True)


def _summed_up(values: list[float]) -> str:
    if len(values) == 1:
        return f"{values[0]:.3f}"
    return f"{np.mean(values):.3f} ± {np.std(values) / (len(values) - 1) ** 0.5:.3f} ({len(values)})"
