"""Decide how a dataset is fed to a model, from what registration recorded of each. No file is opened."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from models_registry.names import Spellings, column_key
from seepage.errors import InputError, listing
from seepage.schemas.datasets import DatasetInfo
from seepage.schemas.models import Inputs, Preprocessing

CHANNEL_COUNTS = (1, 3, 4)
# A two-dimensional record with a shorter side than this is a series, not a picture.
LEAST_PICTURE_SIDE = 8


@dataclass(frozen=True)
class Picture:
    channels: int
    height: int
    width: int
    channels_last: bool = False


@dataclass(frozen=True)
class Feed:
    columns: tuple[str, ...] = ()
    """The columns of a table that the model reads, in its order."""
    shape: tuple[int, ...] | None = None
    """One record of the model's input, where that is an array."""
    picture: Picture | None = None
    """How a record is laid out, if it is an image."""
    preprocessing: Preprocessing | None = None
    """For image files, with every default filled in."""


def plan_feed(inputs: Inputs, preprocessing: Preprocessing | None, data: DatasetInfo, first: DatasetInfo) -> Feed:
    """`first` is the audit's first dataset, which sets the order of the columns for a model without names."""
    if data.kind != first.kind:
        raise InputError(
            f"It is of kind '{data.kind}', but the training records are of kind '{first.kind}'. "
            "Save all the datasets of an audit in the same way, so that they can be compared."
        )
    if data.kind == "table":
        return _from_table(inputs, data, first)
    if inputs.kind == "key":
        return Feed(picture=picture_in(data.shape or ()) if data.kind == "array" else None)
    if data.kind == "array" and (inputs.shape or inputs.kind == "table"):
        return _from_array(inputs, data, first)
    if data.kind == "images" and inputs.kind == "array":
        return _from_images(inputs, preprocessing or Preprocessing())
    if data.kind == "images" and inputs.kind == "image":
        return Feed(picture=picture_in(first.shape or ()))
    raise InputError(f"The model takes input of kind '{inputs.kind}', and this dataset is of kind '{data.kind}'.")


def plan_pictures(inputs: Inputs, declared: Preprocessing | None, data: DatasetInfo, first: DatasetInfo) -> Feed:
    """For a diffusion model. Files are cut to its size and scaled to [-1, 1], as diffusers' training scripts do."""
    channels, height, width = filter(None, inputs.shape)
    if data.kind == "table":
        raise InputError("The model draws images, and this dataset is a table. Upload images, or an .npz of them.")
    if data.kind == "array" == first.kind:
        picture = picture_in(data.shape or ())
        if picture is None or replace(picture, channels_last=False) != Picture(channels, height, width):
            raise InputError(f"`x` has shape {_spell(data.shape or ())}, but the model draws {_spell(inputs.shape)}.")
        return Feed(shape=tuple(data.shape or ()), picture=picture)
    steps = declared or Preprocessing()
    if not (steps.resize or steps.crop):
        steps = steps.model_copy(
            update={"resize": height if height == width else (height, width), "crop": (height, width)}
        )
    if (steps.mean, steps.std, steps.scale) == ([0], [1], None):
        steps = steps.model_copy(update={"mean": [0.5], "std": [0.5]})
    return plan_feed(inputs, steps, data, first)


def picture_in(shape: Sequence[int]) -> Picture | None:
    if len(shape) == 2 and min(shape) >= LEAST_PICTURE_SIDE:
        return Picture(1, shape[0], shape[1])
    if len(shape) != 3:
        return None
    if shape[2] in CHANNEL_COUNTS and shape[0] not in CHANNEL_COUNTS:
        return Picture(shape[2], shape[0], shape[1], channels_last=True)
    return Picture(shape[0], shape[1], shape[2])


def _fits(shape: Sequence[int], expected: Sequence[int | None]) -> bool:
    return len(shape) == len(expected) and all(want in (None, got) for got, want in zip(shape, expected, strict=True))


def _spell(shape: Sequence[int | None]) -> str:
    return f"({', '.join(['N', *('any' if size is None else str(size) for size in shape)])})"


def _from_array(inputs: Inputs, data: DatasetInfo, first: DatasetInfo) -> Feed:
    shape = tuple(data.shape or ())
    expected = inputs.shape or [len(inputs.columns)]
    # Where the model leaves an axis free, the first dataset sets it.
    theirs = first.shape if first.shape and _fits(first.shape, expected) else shape
    for wanted, whose in ((expected, "the model takes"), (theirs, "the training records have")):
        if not _fits(shape, wanted):
            raise InputError(
                f"`x` has shape {_spell(shape)}, but {whose} {_spell(wanted)}. `x` goes to the model as it is: "
                "reshape or transpose it before saving."
            )
    if str(data.dtype).startswith("float") and inputs.kind == "array" and not inputs.dtype.startswith("float"):
        raise InputError(f"`x` is {data.dtype}, but the model takes {inputs.dtype}. Save it as the model takes it.")
    return Feed(shape=shape, picture=picture_in(shape))


def _from_images(inputs: Inputs, declared: Preprocessing) -> Feed:
    expected = inputs.shape
    channels_last = len(expected) == 3 and expected[2] in (1, 3) and expected[0] not in (1, 3)
    sides = expected[:2] if channels_last else expected[-2:]
    size: int | tuple[int, ...] | None = declared.crop or (
        declared.resize if isinstance(declared.resize, tuple) else None
    )
    size = size or (tuple(filter(None, sides)) if len(expected) > 1 and all(sides) else declared.resize)
    if size is None:
        raise InputError(
            f"The model takes {_spell(expected)}, which does not fix a size for images. "
            "Declare `resize` or `crop` in the model version's preprocessing."
        )
    height, width = (size, size) if isinstance(size, int) else size
    grey = len(expected) == 2 or expected == [height * width] or expected[-1 if channels_last else 0] == 1
    colour = declared.colour or ("grey" if grey else "rgb")
    picture = Picture(1 if colour == "grey" else 3, height, width, channels_last)
    full = (height, width, picture.channels) if channels_last else (picture.channels, height, width)
    layouts = [full, (math.prod(full),), *([(height, width)] if colour == "grey" else [])]
    shape = next((layout for layout in layouts if _fits(layout, expected)), None)
    if shape is None or {len(declared.mean), len(declared.std)} - {1, picture.channels}:
        raise InputError(
            f"The preprocessing gives {_spell(full)} with {len(declared.mean)} means and {len(declared.std)} "
            f"deviations, but the model takes {_spell(expected)}. Correct its colour, resize, crop, mean or std."
        )
    filled = {
        "colour": colour,
        "resize": declared.resize or (None if declared.crop else (height, width)),
        "crop": (height, width),
        "scale": declared.scale or (1 / 255 if inputs.dtype.startswith("float") else 1.0),
    }
    return Feed(shape=shape, picture=picture, preprocessing=declared.model_copy(update=filled))


def _from_table(inputs: Inputs, data: DatasetInfo, first: DatasetInfo) -> Feed:
    if inputs.kind == "text":
        if "text" not in data.roles:
            raise InputError(f"The model reads text. Name its column with `text`, among {listing(data.columns)}.")
        return Feed(columns=(data.roles["text"],))
    if inputs.kind == "image":
        raise InputError("The model takes images, and this dataset is a table. Upload a folder or zip of images.")
    feed = Feed(columns=_find_columns(inputs.columns or first.columns, data, first.headerless))
    if inputs.kind != "array":
        return feed
    if worded := [name for name in feed.columns if name in data.text_columns]:
        raise InputError(
            f"The model takes only numbers, but the columns {listing(worded)} hold text. Encode them as for "
            "training, correct any stray cells, or name such a column as the `id`."
        )
    shape = (len(feed.columns),)
    if not _fits(shape, inputs.shape):
        if None in inputs.shape or math.prod(filter(None, inputs.shape)) != len(feed.columns):
            raise InputError(
                f"The model takes {_spell(inputs.shape)}, but the table has {len(feed.columns)} feature columns "
                f"({listing(feed.columns)}). Name the `label` and `id` columns, and remove any other extras."
            )
        pixels = tuple(filter(None, inputs.shape))
        return replace(feed, shape=pixels, picture=picture_in(pixels))
    return replace(feed, shape=shape)


def _find_columns(wanted: Sequence[str], data: DatasetInfo, names_are_positions: bool) -> tuple[str, ...]:
    if data.headerless and len(wanted) == len(data.columns):
        return tuple(data.columns)
    # A model may read the subject or the group as a feature, but never the label.
    offered = list(dict.fromkeys([*data.columns, *(name for role, name in data.roles.items() if role != "label")]))
    known = Spellings(offered, column_key)
    found = [known.find(name) for name in wanted]
    if None not in found:
        return tuple(offered[position] for position in found if position is not None)
    if names_are_positions and len(wanted) == len(data.columns) and all(map(str.isdigit, wanted)):
        return tuple(data.columns)
    missing = [name for name, position in zip(wanted, found, strict=True) if position is None]
    remedy = "It has no header row: name its `columns`." if data.headerless else "Rename or add them."
    raise InputError(f"The table lacks the columns {listing(missing)}. It has {listing(offered, 30)}. {remedy}")
