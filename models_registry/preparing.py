"""Turn a batch of records into a model's input, as its `Feed` says."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image

from attacks.evidence import View
from models_registry.data.columns import split_column
from models_registry.data.records import Batch
from models_registry.feed import Feed, Picture
from models_registry.names import MISSING, Spellings, as_text
from models_registry.target import Target
from seepage.errors import InputError
from seepage.schemas.models import Preprocessing


def prepare(batch: Batch, feed: Feed, target: Target) -> Batch:
    inputs = target.inputs
    if feed.preprocessing is not None:
        assert feed.picture is not None and feed.shape is not None
        batch = image_array(batch, feed.preprocessing, feed.picture).reshape(-1, *feed.shape)
    elif isinstance(batch, pd.DataFrame):
        batch = batch[list(feed.columns)]
        if inputs.kind == "text":
            return batch.iloc[:, 0].astype(object).fillna("").map(str).tolist()
        if inputs.kind == "array":
            numbers = np.column_stack([_numbers(column) for _, column in batch.items()])
            batch = numbers.reshape(-1, *(feed.shape or ()))
    if inputs.kind == "table":
        return _model_frame(pd.DataFrame(batch), target)
    return _cast(batch, inputs.dtype) if inputs.kind == "array" else batch


def image_array(images: Sequence[Image.Image], steps: Preprocessing, picture: Picture) -> NDArray[np.float32]:
    pixels = np.stack([_fit(image, steps, picture) for image in images]).astype(np.float32)
    pixels = pixels.reshape(len(images), picture.height, picture.width, picture.channels)
    if steps.colour == "bgr":
        pixels = pixels[..., ::-1]
    mean, std = np.array(steps.mean, dtype=np.float32), np.array(steps.std, dtype=np.float32)
    pixels = np.asarray((pixels * (steps.scale or 1) - mean) / std, dtype=np.float32)
    return pixels if picture.channels_last else np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


def channels_first(batch: torch.Tensor, picture: Picture) -> torch.Tensor:
    if picture.channels_last:
        return batch.reshape(-1, picture.height, picture.width, picture.channels).permute(0, 3, 1, 2)
    return batch.reshape(-1, picture.channels, picture.height, picture.width)


def viewed(batch: torch.Tensor, view: View, picture: Picture | None) -> torch.Tensor:
    """Alter a batch of images, keeping its layout."""
    assert picture is not None
    images = view(channels_first(batch, picture))
    return (images.permute(0, 2, 3, 1) if picture.channels_last else images).reshape(batch.shape)


def apply_view(prepared: Batch, view: View | None, picture: Picture | None) -> Batch:
    """Alter a prepared batch of images, keeping its layout and type."""
    if view is None:
        return prepared
    if isinstance(prepared, list):
        sized = [(np.asarray(image)[None], Picture(3, image.height, image.width, True)) for image in prepared]
        return [Image.fromarray(apply_view(pixels, view, layout)[0]) for pixels, layout in sized]
    return _cast(viewed(torch.tensor(prepared, dtype=torch.float32), view, picture).numpy(), prepared.dtype.name)


def _cast(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    if values.dtype.kind == "f" and not dtype.startswith("float"):
        values = values.round()
    return np.ascontiguousarray(values, dtype=dtype)


def _fit(image: Image.Image, steps: Preprocessing, picture: Picture) -> NDArray[np.uint8]:
    """Resize and centre-crop with torchvision's rounding."""
    if steps.colour == "grey":
        image = image.convert("L")
    if steps.resize is not None:
        if isinstance(steps.resize, int):
            height, width = (int(steps.resize * side / min(image.size)) for side in (image.height, image.width))
        else:
            height, width = steps.resize
        image = image.resize((width, height), Image.Resampling[steps.interpolation.upper()])
    left, top = round((image.width - picture.width) / 2), round((image.height - picture.height) / 2)
    return np.asarray(image.crop((left, top, left + picture.width, top + picture.height)))


def _numbers(column: pd.Series) -> NDArray[Any]:
    numbers, words = split_column(column)
    if words is not None:
        raise InputError(
            f"Column '{column.name}' holds text, first in row {column.index[words.codes >= 0][0]} (from 0), but the "
            "model takes a number there. Encode the column as it was for training, or correct the cell."
        )
    return numbers


def _model_frame(frame: pd.DataFrame, target: Target) -> pd.DataFrame:
    columns = {}
    for name, (_, column) in zip(target.inputs.columns, frame.items(), strict=True):
        if name in target.categories:
            columns[name] = _as_categories(column, target.categories[name])
        elif target.takes_words and not pd.api.types.is_numeric_dtype(column):
            columns[name] = column.to_numpy(dtype=object, na_value=None)
        else:
            columns[name] = _numbers(column)
    return pd.DataFrame(columns, copy=False)


def _as_categories(column: pd.Series, categories: Sequence[Any]) -> pd.Series:
    """Spell each value as the model does. It may know `?` or ` Private` from how its owner read the file."""
    known = Spellings(categories)
    blank = next((value for value in categories if pd.isna(value) or value == ""), np.nan)

    def spelt(value: Any) -> Any:
        if (position := known.find(value)) is not None:
            return categories[position]
        return blank if as_text(value).casefold() in MISSING else value

    codes, values = pd.factorize(column)
    spellings = np.array([*map(spelt, values), blank], dtype=object)
    worded = any(isinstance(value, str) for value in spellings) or any(isinstance(c, str) for c in categories)
    series = pd.Series(spellings[codes], dtype=object)
    return series if worded else series.infer_objects()
