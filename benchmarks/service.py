"""What the service costs beyond the attacks, how fast the evaluator is, and the runner's memory.

python -m benchmarks.service [overhead|evaluator|memory]...
"""

import statistics
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import seepage
from attacks.arrays import log_softmax
from attacks.audit import run_audit
from attacks.brief import Brief
from attacks.catalogue import catalogue
from attacks.grading.evaluate import evaluate, limited_figures
from attacks.grading.leaks import Graded
from attacks.grading.slices import slices
from attacks.grading.verdict import judge
from attacks.selection import RecordSet, select
from benchmarks import fashion
from benchmarks.common import ON_OUTPUTS, peak_memory, run_job, seconds
from models_registry.features import describe
from models_registry.feed import Feed, picture_in
from seepage.schemas.policies import Policy

REPEATS = 5


class InMemory:
    """Signals from an eager model and an array: no file, process or cache."""

    device = "cpu"

    def __init__(self, model: nn.Module, x: np.ndarray) -> None:
        self._model, self._x = model, torch.as_tensor(x)
        self._features = describe(x, Feed(picture=picture_in(x.shape[1:])))
        self._plain = self._ask(self._x, lambda batch: batch)

    def _ask(self, x: torch.Tensor, view) -> np.ndarray:
        with torch.inference_mode():
            return log_softmax(torch.cat([self._model(view(batch)) for batch in x.split(256)]).numpy())

    def log_probs(self, version, positions, views=(None,)):
        return [self._plain[positions] if view is None else self._ask(self._x[positions], view) for view in views]

    def features(self, positions):
        return self._features[positions]


def halves(labels: np.ndarray):
    keys, middle = np.arange(len(labels), dtype=np.uint64), len(labels) // 2
    sets = [
        RecordSet("member", "", keys[:middle], labels[:middle]),
        RecordSet("non_member", "", keys[middle:], labels[middle:]),
    ]
    return select(sets, limit=len(labels), seed=0)


def overhead(folder: Path) -> None:
    """The attacks on a CNN's outputs. Each repeat has new weights, so nothing comes from the cache."""
    (x, y), attacks = fashion.load(), [{"name": name} for name in (*ON_OUTPUTS, "res-mia")]
    with seepage.embedded() as client:
        for size in (200, 2000, 10_000):
            names = []
            for rows in (slice(size), slice(size, 2 * size)):
                np.savez(folder / "d.npz", x=x[rows], y=y[rows])
                names.append(client.register_dataset(folder / "d.npz").name)
            served, called = [], []
            for _ in range(REPEATS + 1):
                model = fashion.train(fashion.cnn(), x[:200], y[:200], 3)
                ref = client.register_model(seepage.export_model(model, folder / "m.pt2", x)).ref
                plan = client.plan(
                    seepage.JobRequest(model=ref, members=names[0], non_members=names[1], attacks=attacks)
                )
                brief = Brief(plan.attacks, list("0123456789"))
                served.append(seconds(run_job, client, ref, *names, attacks=attacks))
                called.append(seconds(lambda: run_audit(halves(y[: 2 * size]), InMemory(model, x[: 2 * size]), brief)))  # noqa: B023
            job, functions = statistics.median(served[1:]), statistics.median(called[1:])
            print(
                f"{size} + {size} records: job {job:.2f} s, functions {functions:.2f} s, extra {job - functions:.2f} s"
            )


def evaluator(folder: Path) -> None:
    """One attack's figures with intervals, overall and in each class, and its verdict."""
    random = np.random.default_rng(0)
    for classes in (10, 1000):
        pool = halves(random.integers(classes, size=10**6)).pool
        scores = random.normal(0.3 * pool.member)

        def grade(pool=pool, scores=scores, classes=classes) -> None:
            graded = Graded(
                catalogue()["loss"], scores, slices(pool, list(map(str, range(classes))), by_update=False, seed=0)
            )
            evaluate(graded.rocs[0], scores, pool.member, pool.unit, pool.halves(0))
            for part, roc in zip(graded.slices, graded.rocs, strict=True):
                limited_figures(roc, part.member)
            judge([graded], [], Policy())

        print(f"1,000,000 records in {classes} classes: {seconds(grade):.2f} s")


def memory(folder: Path) -> None:
    """The default audit of 224 x 224 colour images, as .npz and as a zip of JPEG files."""
    random = np.random.default_rng(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 2))
    seepage.export_model(model, folder / "m.pt2", torch.zeros(2, 3, 224, 224))
    for count in (1000, 4000):
        for side in "ab":
            x = random.integers(256, size=(count, 3, 224, 224), dtype=np.uint8)
            np.savez(folder / f"{side}.npz", x=x.astype(np.float32), y=np.arange(count) % 2)
            with zipfile.ZipFile(folder / f"{side}.zip", "w") as archive:
                for row, image in enumerate(x):
                    with archive.open(f"{row % 2}/{row}.jpg", "w") as file:
                        Image.fromarray(image.transpose(1, 2, 0)).save(file, "JPEG")
        for kind in ("npz", "zip"):
            with peak_memory() as peak, seepage.embedded() as client:
                names = [client.register_dataset(folder / f"{side}.{kind}").name for side in "ab"]
                took = seconds(run_job, client, client.register_model(folder / "m.pt2", preprocessing={}).ref, *names)
            print(
                f"{count} + {count} images ({2 * x.size * 4 / 1e6:,.0f} MB as float32), "
                f"{kind}: peak {peak[0]:.0f} MB, job {took:.1f} s"
            )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("overhead", "evaluator", "memory"):
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
