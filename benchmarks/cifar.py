"""CIFAR-10 and CIFAR-100 (Krizhevsky), from a zip with a folder for each class, and small networks for them."""

import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor, nn


def load(path: Path) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """(N, 3, 32, 32) in [-1, 1], the labels, and the names of the classes."""
    with zipfile.ZipFile(path) as archive:
        files = sorted(name for name in archive.namelist() if name.endswith((".png", ".jpg", ".jpeg")))
        images = np.stack([Image.open(archive.open(name)).convert("RGB") for name in files])
    classes, labels = np.unique([Path(name).parent.name for name in files], return_inverse=True)
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / 127.5 - 1, labels, classes.tolist()


def cnn(classes: int, width: int = 16) -> nn.Module:
    blocks = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((3, width), (width, 2 * width))]
    last = (nn.Conv2d(2 * width, 4 * width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    head = (nn.Flatten(), nn.Linear(64 * width, 256), nn.ReLU(), nn.Linear(256, classes))
    return nn.Sequential(*blocks[0], *blocks[1], *last, *head)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_normed(inputs, outputs, 3, stride), nn.ReLU(), *_normed(outputs, outputs, 3, 1))
        self.skip = nn.Sequential(*_normed(inputs, outputs, 1, stride))

    def forward(self, images: Tensor) -> Tensor:
        return (self.body(images) + self.skip(images)).relu()


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet(classes: int) -> nn.Module:
    """Eight layers, and 320,000 weights."""
    blocks = _Block(16, 32, 2), _Block(32, 64, 2), _Block(64, 128, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes)
    return nn.Sequential(*_normed(3, 16, 3, 1), nn.ReLU(), *blocks, *head)
