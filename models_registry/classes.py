"""Line the data's labels up with a model's output columns."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from attacks.arrays import LOG_ZERO, Floats
from models_registry.names import Spellings, as_number, loose
from seepage.errors import InputError, listing
from seepage.schemas.models import ModelInfo

OTHER = "(any other class)"


@dataclass(frozen=True)
class Classes:
    names: list[str]
    """One for each column of the log-probabilities."""
    column_of: dict[str, int]
    """For each label of the data."""


def match_classes(model: ModelInfo, data_labels: Iterable[str]) -> Classes:
    labels = sorted(set(data_labels))
    if model.class_count is None:
        # The replies name only some classes, so the data adds the rest.
        names = [*{loose(name): name for name in (*labels, *(model.classes or ()))}.values(), OTHER]
        return Classes(names, _by_name(labels, names) or {})

    names = model.classes or [str(column) for column in range(model.class_count)]
    if (columns := _by_name(labels, names)) is not None:
        return Classes(names, columns)
    numbers = [str(column) for column in range(len(names))]
    worded = all(as_number(loose(name)) is None for name in names)
    if model.classes_ordered and worded and (columns := _by_name(labels, numbers)) is not None:
        return Classes(names, columns)

    if worded and (columns := _by_abbreviation(labels, names)) is not None:
        return Classes(names, columns)

    distinct = {loose(label): label for label in labels}
    unnamed = [loose(name) for name in names] == numbers
    if unnamed and len(distinct) == len(names):
        # Training libraries number classes in sorted order. The fit control checks that this one did.
        numeric = all(as_number(key) is not None for key in distinct)
        names = sorted(distinct.values(), key=(lambda label: float(loose(label))) if numeric else str)
        return Classes(names, _by_name(labels, names) or {})
    raise InputError(
        f"The data's {len(distinct)} labels ({listing(distinct.values())}) cannot be matched to the model's "
        f"{len(names)} classes ({listing(names)}). Declare `classes` on the model version, in the order of its "
        "outputs and as the data spells them. Only classifiers can be audited, not regression models."
    )


def realign(log_probs: Floats, theirs: Classes, ours: Classes) -> Floats:
    """Put another version's columns in our order. A class that it lacks gets probability 0."""
    if theirs == ours:
        return log_probs
    source = {column: theirs.column_of[label] for label, column in ours.column_of.items()}
    # Classes that no record has are paired off in order.
    spare = sorted(set(range(len(theirs.names))) - set(source.values()))
    source |= dict(zip(sorted(set(range(len(ours.names))) - set(source)), spare, strict=False))
    aligned = np.full((len(log_probs), len(ours.names)), LOG_ZERO)
    aligned[:, list(source)] = log_probs[:, list(source.values())]
    return aligned


def _by_name(labels: list[str], names: list[str]) -> dict[str, int] | None:
    known = Spellings(names)
    found = {label: column for label in labels if (column := known.find(label)) is not None}
    return found if len(found) == len(labels) else None


def _by_abbreviation(labels: list[str], names: list[str]) -> dict[str, int] | None:
    """Such as `pos` for `POSITIVE`, if each label begins just one name, and no two begin the same."""
    keys = list(map(loose, names))
    found = {label: [column for column, key in enumerate(keys) if key.startswith(loose(label))] for label in labels}
    if any(len(columns) != 1 for columns in found.values()):
        return None
    columns = {label: column for label, (column,) in found.items()}
    return columns if len(set(columns.values())) == len(set(map(loose, labels))) else None
