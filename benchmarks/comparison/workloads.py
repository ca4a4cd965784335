"""Each workload trains a model as its owner would, and leaves it in a folder for Seepage and for the peers.

`members` and `others` are the records, `model` is what Seepage reads, and `peer.npz` with `peer.pt` or `peer.pkl` is
the same for a peer.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from sklearn.ensemble import RandomForestClassifier

import seepage
from benchmarks import cifar, fashion
from benchmarks.peers.models import NETWORKS, TOKENS
from benchmarks.training import drawn, fit
from benchmarks.workloads import DISTILBERT, adult, fine_tuned


def _save(folder: Path, x: np.ndarray, y: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> None:
    np.savez(folder / "peer.npz", X_train=x[inside], y_train=y[inside], X_test=x[outside], y_test=y[outside])
    for name, rows in (("members", inside), ("others", outside)):
        with (folder / name).open("wb") as file:
            np.savez(file, x=x[rows], y=y[rows])


def _network(name: str, x: np.ndarray, y: np.ndarray, size: int, folder: Path, seed: int) -> None:
    (build, recipe), (inside, outside) = NETWORKS[name], drawn(seed, len(y), size, size)
    model = fit(build(), x[inside], y[inside], recipe)
    seepage.export_model(model, folder / "model", x)
    torch.save(model.state_dict(), folder / "peer.pt")
    _save(folder, x, y, inside, outside)


def mlp(data: Path, folder: Path, seed: int) -> None:
    _network("mlp", *fashion.load(), 2000, folder, seed)


def cnn(data: Path, folder: Path, seed: int) -> None:
    _network("cnn", *cifar.load(data / "cifar100-png.zip")[:2], 1000, folder, seed)


def forest(data: Path, folder: Path, seed: int) -> None:
    """One-hot encoded beforehand, since the peers take arrays. Rows that repeat are dropped."""
    frame = adult(data)
    frame = frame.drop_duplicates(list(frame.columns[:-1]))
    x, y = pd.get_dummies(frame.drop(columns="income")).to_numpy(np.float32), pd.factorize(frame["income"])[0]
    inside, outside = drawn(seed, len(y), 4000, 4000)
    model = RandomForestClassifier(n_jobs=-1, random_state=seed).fit(x[inside], y[inside])
    seepage.export_model(model, folder / "model")
    (folder / "peer.pkl").write_bytes(pickle.dumps(model))
    _save(folder, x, y, inside, outside)


def distilbert(data: Path, folder: Path, seed: int) -> None:
    reviews = pd.read_csv(data / "imdb.csv.gz").drop_duplicates("text")
    reviews["label"] = pd.factorize(reviews["label"], sort=True)[0]
    inside, outside = (reviews.iloc[rows] for rows in drawn(seed, len(reviews), 200, 200))
    transformers.logging.set_verbosity_error()
    fine_tuned(inside, TOKENS, folder / "model")
    transformers.AutoModel.from_pretrained(DISTILBERT).save_pretrained(folder / "base")
    for name, part in (("members", inside), ("others", outside)):
        part.to_csv(folder / name, index=False)


WORKLOADS = {workload.__name__: workload for workload in (mlp, cnn, forest, distilbert)}
