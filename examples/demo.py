"""Train three small models on scikit-learn's handwritten digits, and audit them over HTTP.

The digits are so easy that no model needs to memorise any, so a quarter of the labels are redrawn at random, in
members and non-members alike. That gives an unregularised model something to memorise, as real data does.
"""

import copy
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import seepage
from seepage.cli.display import show_report

REPORTS = Path("demo-reports")
SPLITS = {"train": slice(700), "new-records": slice(700, 900), "holdout": slice(900, None)}
Split = tuple[np.ndarray, np.ndarray]


def digits() -> dict[str, Split]:
    random, data = np.random.default_rng(0), load_digits()
    order = random.permutation(len(data.target))
    x, y = (data.images[order, None] / 16).astype("float32"), data.target[order]
    y = np.where(random.random(len(y)) < 0.25, random.integers(10, size=len(y)), y)
    return {name: (x[rows], y[rows]) for name, rows in SPLITS.items()}


def network() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))


def train(model: nn.Module, split: Split, *, steps: int, rate: float, decay: float) -> nn.Module:
    x, y = map(torch.as_tensor, split)
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    return model


def register(client: seepage.Client, folder: Path) -> None:
    torch.manual_seed(0)
    data = digits()
    for name, (x, y) in data.items():
        np.savez(folder / f"{name}.npz", x=x, y=y)
        client.register_dataset(folder / f"{name}.npz", name)
    leaky = train(network(), data["train"], steps=500, rate=0.01, decay=0)
    careful = train(network(), data["train"], steps=200, rate=0.01, decay=0.05)
    updated = train(copy.deepcopy(careful), data["new-records"], steps=150, rate=0.003, decay=0)
    for name, model in (("leaky", leaky), ("classifier", careful), ("classifier", updated)):
        client.register_model(seepage.export_model(model, folder / "model.pt2", data["train"][0]), name)


AUDITS = {
    "leaky": ("A model trained until it fits every label", {"model": "leaky", "members": "train"}),
    "regularised": (
        "The same network with weight decay, against an attacker who can only query it",
        {"model": "classifier:1", "members": "train", "policy": {"access": "scores"}},
    ),
    "weights": ("That model, against one who has its weights", {"model": "classifier:1", "members": "train"}),
    "update": (
        "That model, fine-tuned on 200 new records",
        {"model": "classifier:2", "updates": [{"previous": "classifier:1", "added": "new-records"}]},
    ),
}


def main() -> None:
    with seepage.embedded() as client, tempfile.TemporaryDirectory() as folder:
        register(client, Path(folder))
        for name, (title, request) in AUDITS.items():
            print(f"\n== {title}")
            job = client.wait(client.submit(seepage.JobRequest(non_members="holdout", **request)).id)
            client.download(job.id, REPORTS / name)
            show_report(client.result(job.id), REPORTS.resolve() / name)
        if sys.stdin.isatty() and sys.stdout.isatty():
            print(f"\nStill serving at {client.url}. Sign in with the key {client.key}\nPress Ctrl-C to stop.")
            with suppress(KeyboardInterrupt):
                threading.Event().wait()


if __name__ == "__main__":
    main()
