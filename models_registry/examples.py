"""Made-up records to probe a model with, so that registering an endpoint sends it nobody's data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from attacks.arrays import Ints
from models_registry.data.records import Batch
from models_registry.target import StoredAnswers, Target
from seepage.errors import InputError

RECORDS = 8
ANY_SIZE = 64
# Text that fewer records than this share could identify one.
LEAST_SHARED = 5
MOST_VALUES = 2**28
TEXTS = ["A fine day.", "This was a terrible idea, and I regret it.", "Where is the station?", "Seven"] * 2


def take(batch: Batch, rows: slice | Ints) -> Batch:
    if isinstance(batch, list) and not isinstance(rows, slice):
        return [batch[row] for row in rows]
    return batch.iloc[rows] if isinstance(batch, pd.DataFrame) else batch[rows]


def joined(batches: list[Batch]) -> Batch:
    if isinstance(batches[0], pd.DataFrame):
        return pd.concat(batches, ignore_index=True)
    return (
        np.concatenate(batches) if isinstance(batches[0], np.ndarray) else [item for part in batches for item in part]
    )


def pieces(batch: Batch, size: int) -> Iterator[Batch]:
    return (take(batch, slice(start, start + size)) for start in range(0, len(batch), size))


def made_up_batch(target: Target) -> Batch:
    inputs, random = target.inputs, np.random.default_rng(0)
    if isinstance(target, StoredAnswers):
        return np.arange(len(target))
    if inputs.kind == "text":
        return TEXTS
    if inputs.kind == "image":
        return [
            Image.fromarray(random.integers(256, size=(ANY_SIZE, ANY_SIZE, 3), dtype=np.uint8)) for _ in range(RECORDS)
        ]
    if inputs.kind == "table":
        columns: dict[str, Any] = {name: random.integers(1, 50, RECORDS) for name in inputs.columns}
        for name, known in target.categories.items():
            columns[name] = pd.Series([known[row % len(known)] for row in range(RECORDS)])
        return pd.DataFrame(columns)
    shape = (RECORDS, *(target.example_shape or [size or ANY_SIZE for size in inputs.shape]))
    if np.prod(shape, dtype=np.float64) > MOST_VALUES:
        raise InputError(
            f"One record of shape {shape[1:]} is too large. The limit is {MOST_VALUES // RECORDS:,} values."
        )
    if not inputs.dtype.startswith("float"):
        return random.integers(256 if inputs.dtype == "uint8" else 2, size=shape).astype(inputs.dtype)
    # Positive values suit any network. Their scales vary so that a logit shows itself by leaving [0, 1].
    scales = np.geomspace(0.25, 8, RECORDS).reshape(-1, *[1] * (len(shape) - 1))
    return (random.uniform(0.01, 1, shape) * scales).astype(inputs.dtype)


def typical_rows(frame: pd.DataFrame, count: int) -> pd.DataFrame:
    """Rows that no record has, of cells that many have: middling numbers and the commonest categories."""
    random, columns = np.random.default_rng(0), {}
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            usual = column.quantile([0.25, 0.5, 0.75], interpolation="nearest").fillna(0).to_numpy()
        else:
            counts = column.value_counts()
            usual = (
                counts.index[counts >= LEAST_SHARED][:3].to_numpy()
                if (counts >= LEAST_SHARED).any()
                else np.array(TEXTS)
            )
        columns[name] = random.choice(usual, count)
    return pd.DataFrame(columns)
