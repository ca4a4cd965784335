"""Small real models and data."""

import io
import uuid
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn


def unique(stem="name"):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


@cache
def digits():
    """1,797 images of shape (1, 8, 8). A quarter of the labels are random, so that there is something to memorise."""
    random, data = np.random.default_rng(1), load_digits()
    order = random.permutation(len(data.target))
    labels = np.where(random.random(len(order)) < 0.25, random.integers(10, size=len(order)), data.target[order])
    return (data.images[order, None] / 16).astype("float32"), labels


def mlp(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def train(model, x, y, steps=400, rate=0.01, decay=0.0):
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(torch.as_tensor(x)), torch.as_tensor(y)).backward()
        optimiser.step()
    return model.eval()


def log_likelihood(model, x, y):
    """The oracle for `loss`."""
    logits = model(torch.as_tensor(x)).detach().double()
    return -nn.functional.cross_entropy(logits, torch.as_tensor(y), reduction="none").numpy()


def export(model, example, path, dynamic=True):
    shapes = ({0: torch.export.Dim.AUTO},) if dynamic else None
    torch.export.save(torch.export.export(model, (torch.as_tensor(example),), dynamic_shapes=shapes), path)
    return path


def rezip(source, target, change):
    """Copy an archive, after `change` has edited a dictionary of its files."""
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(files)
    return write_zip(target, files)


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def people(rows=1200, seed=0):
    """A table with numbers, a category, missing values and text labels."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 90, rows),
            "hours per week": random.normal(40, 10, rows).round(2),
            "income": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(3, 1, rows).round(2)),
            "job": random.choice(["Clerk", "Cook", "NA", "Pilot"], rows),
        }
    )
    score = (frame["age"] - 50) / 15 + (frame["job"] == "Pilot") + random.normal(size=rows)
    return frame.assign(label=np.where(score > 0, "yes", "no"))


class Marker:
    """Unpickling it writes a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")
