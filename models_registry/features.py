"""Describe records as vectors without any model, for the blind baseline and for calibration."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.feature_extraction.text import HashingVectorizer
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d, pad

from attacks.arrays import Floats
from attacks.evidence import SUMMARY_COLUMNS
from models_registry.data.columns import hash_texts, split_column
from models_registry.data.records import Batch
from models_registry.feed import Feed, Picture
from models_registry.names import loose
from models_registry.preparing import channels_first, image_array
from seepage.schemas.models import Preprocessing

MOST_COLUMNS = 1024
CATEGORY_BUCKETS = 256
_ANY_IMAGE = (Preprocessing(resize=(64, 64)), Picture(3, 64, 64))
_WORDS = HashingVectorizer(n_features=MOST_COLUMNS, binary=True, alternate_sign=False, dtype=np.float32)


def describe(batch: Batch, feed: Feed, prose: int | None = None) -> Floats:
    """(records, features): `SUMMARY_COLUMNS` statistics, then the record at a bounded width.

    `prose` is the position, among a table's columns, of one that is read word by word.
    """
    if isinstance(batch, pd.DataFrame):
        others = [name for position, name in enumerate(feed.columns) if position != prose]
        parts = [] if prose is None else [_prose(batch[feed.columns[prose]])]
        return np.column_stack([*parts, _table(batch[others])]) if others else parts[0]
    if isinstance(batch, list):
        steps, picture = (feed.preprocessing, feed.picture) if feed.preprocessing and feed.picture else _ANY_IMAGE
        return _array(image_array(batch, steps, picture), picture)
    return _array(batch, feed.picture)


def _array(batch: NDArray[Any], picture: Picture | None) -> Floats:
    if picture is None:
        values = torch.tensor(batch, dtype=torch.float32).reshape(len(batch), 1, 1, -1)
        detail = adaptive_avg_pool1d(values[:, 0], min(values.shape[-1], MOST_COLUMNS))
    else:
        values = channels_first(torch.tensor(batch, dtype=torch.float32), picture)
        shrink = max(1, int(np.ceil((values[0].numel() / MOST_COLUMNS) ** 0.5)))
        detail = adaptive_avg_pool2d(values, (max(picture.height // shrink, 1), max(picture.width // shrink, 1)))
    known = values.nan_to_num()
    flat = known.flatten(1)
    # Differences between neighbours show the blur, noise and compression that pooling hides.
    roughness = [known.diff(n=order, dim=axis).abs().flatten(1).mean(1) for order, axis in ((1, 3), (1, 2), (2, 3))]
    summary = [
        flat.mean(1),
        flat.std(1, correction=0),
        flat.amin(1),
        flat.amax(1),
        (flat == 0).float().mean(1),
    ]
    return torch.cat([torch.stack([*summary, *roughness], dim=1).nan_to_num(), detail.flatten(1)], dim=1).numpy()


def _table(frame: pd.DataFrame) -> Floats:
    numbers = np.empty(frame.shape, dtype=np.float32)
    buckets = np.zeros((len(frame), CATEGORY_BUCKETS), dtype=np.float32)
    for position, (_, column) in enumerate(frame.items()):
        numbers[:, position], words = split_column(column)
        if words is not None:
            bucket = hash_texts([f"{position}={loose(word)}" for word in words.values]) % np.uint64(CATEGORY_BUCKETS)
            rows = np.flatnonzero(words.codes >= 0)
            buckets[rows, bucket[words.codes[rows]]] += 1
    return np.column_stack([_array(numbers, None), buckets])


def _prose(column: pd.Series) -> Floats:
    texts = column.astype("str").fillna("")
    length = texts.str.len().to_numpy(dtype=np.float32)
    shares = [texts.str.count(kind).to_numpy() / length.clip(min=1) for kind in (r"\s", "[A-Z]", r"\d", r"[^\w\s]")]
    summary = torch.tensor(np.column_stack([np.log1p(length), *shares]), dtype=torch.float32)
    summary = pad(summary, (0, SUMMARY_COLUMNS - summary.shape[1]))
    return np.column_stack([summary.numpy(), _WORDS.transform(texts).toarray()])
