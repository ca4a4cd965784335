"""Fashion-MNIST (Xiao, Rasul and Vollgraf; Zalando, MIT licence), and the networks that the benchmarks train on it."""

import gzip
import os
from pathlib import Path

import numpy as np
from torch import nn

from benchmarks.training import fit

# Where Debian's dataset-fashion-mnist puts it.
FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


RECIPE = {
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "momentum": 0.9,
    "weight_decay": 0.0005,
    "schedule": "cosine",
    "epochs": 60,
    "batch_size": 64,
}


def load() -> tuple[np.ndarray, np.ndarray]:
    """The 60,000 training images as (N, 1, 28, 28) in [-0.5, 0.5], and their labels."""

    def read(name: str, offset: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=offset)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images.astype(np.float32) / 255 - 0.5, read("train-labels-idx1-ubyte.gz", 8).astype(np.int64)


def mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def cnn() -> nn.Module:
    blocks = [
        (nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 16), (16, 32))
    ]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 49, 128), nn.ReLU(), nn.Linear(128, 10))


def train(model: nn.Module, x: np.ndarray, y: np.ndarray, epochs: int) -> nn.Module:
    return fit(model, x, y, RECIPE | {"epochs": epochs})
