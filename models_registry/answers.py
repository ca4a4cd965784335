"""Turn whatever a model answers into float64 log-probabilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from attacks.arrays import LOG_ZERO, Floats, binary_log_softmax, log_softmax
from models_registry.classes import OTHER, match_classes
from models_registry.names import Spellings, as_text
from models_registry.target import Answer
from seepage.errors import InputError, listing
from seepage.schemas.models import ModelInfo, OutputKind

# Less probability than this left unreported is floating-point error.
LEAST_LEFTOVER = 1e-4


def rounding_slack(classes: int) -> float:
    """How far from 1 probabilities may sum, if each is rounded to two decimals."""
    return min(0.005 * classes, 0.25) + 1e-6


def score_matrix(answer: NDArray[Any]) -> Floats:
    """(records, outputs). Axes of length 1 are dropped, as some networks leave them on."""
    if sum(size > 1 for size in answer.shape[1:]) > 1:
        raise InputError(
            f"The model returns shape {answer.shape[1:]} for each record, not one score per class. "
            "Only classifiers with one label per record can be audited."
        )
    return answer.reshape(len(answer), -1).astype(np.float64)


def to_log_probs(answer: Answer, kind: OutputKind, classes: list[str]) -> Floats:
    """(records, classes). A label becomes probability 1 on that class."""
    if isinstance(answer, list):
        scores = _named(answer, classes)
    elif kind == "labels":
        columns = _columns(answer.reshape(len(answer)).tolist(), classes)
        return np.where(np.arange(len(classes)) == np.array(columns)[:, None], 0.0, LOG_ZERO)
    else:
        scores = score_matrix(answer)
        if kind == "logits" and scores.shape[1] == 1 and len(classes) == 2 and np.isfinite(scores).all():
            return binary_log_softmax(scores[:, 0])
        if not (scores < np.inf).all():
            raise InputError(
                "The model returns NaN or infinity for some records. Check the records for missing or extreme "
                "values, and the model for weights that diverged."
            )
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(scores)) if kind == "logits" else 1 - scores, scores])
    if scores.shape[1] != len(classes):
        raise InputError(
            f"The model returns {scores.shape[1]} scores, but had {len(classes)} classes when it was registered. "
            "Register it again."
        )
    if kind == "probabilities":
        return _from_probabilities(scores)
    if not np.isfinite(scores).all():
        # A class that a top-k reply leaves out has at most the least logit that it shows.
        scores = np.where(np.isnan(scores), np.nanmin(scores, axis=1, keepdims=True) - 1, scores)
        scores = np.where(np.isneginf(scores), scores.max(axis=1, keepdims=True) + LOG_ZERO, scores)
    return log_softmax(scores)


def classes_in(info: ModelInfo, *answers: Answer) -> list[str]:
    """The model's classes, or where they are not all known, those that these answers name."""
    named = [name for answer in answers if isinstance(answer, list) for row in answer for name in row]
    labels = [label for answer in answers if info.output == "labels" for label in np.ravel(answer).tolist()]  # type: ignore[arg-type]
    return match_classes(info, map(as_text, named + labels) if info.class_count is None else ()).names


def side_by_side(info: ModelInfo, *answers: Answer) -> list[Floats]:
    """Several answers of one model, as probabilities over the same classes."""
    classes = classes_in(info, *answers)
    return [np.exp(to_log_probs(answer, info.output, classes)) for answer in answers]


def _columns(labels: list[Any], classes: list[str]) -> list[int]:
    known, found = Spellings(classes), {}
    for label in set(labels):
        column = known.find(label)
        if column is None and OTHER in classes:
            column = len(classes) - 1
        elif column is None:
            column = Spellings(range(len(classes))).find(label)
        if column is None:
            raise InputError(
                f"The model answers {listing([as_text(label)])}, which is not among its classes "
                f"({listing(classes)}). Declare `classes` as the model spells them."
            )
        found[label] = column
    return [found[label] for label in labels]


def _named(answer: list[dict[str, float]], classes: list[str]) -> Floats:
    """NaN where a reply leaves a class out."""
    scores = np.full((len(answer), len(classes)), np.nan)
    rows = [row for row, named in enumerate(answer) for _ in named]
    columns = _columns([name for named in answer for name in named], classes)
    np.fmax.at(scores, (rows, columns), [score for named in answer for score in named.values()])
    return scores


def _from_probabilities(probabilities: Floats) -> Floats:
    # NumPy reduces over a few classes far faster when each class is contiguous.
    probabilities = np.asfortranarray(probabilities)
    total = np.nansum(probabilities, axis=1, keepdims=True)
    if np.nanmin(probabilities) < -1e-6 or total.max() > 1 + rounding_slack(probabilities.shape[1]):
        raise InputError(
            "The model's outputs are not one probability per class: some are negative, or sum to more than 1. "
            "Declare `output` as `logits` if they are. Multi-label models cannot be audited."
        )
    # A class that is left out, or rounded to 0, is unknown: such classes share what is left, evenly.
    unknown = ~(probabilities > 0)
    leftover = np.where(1 - total > LEAST_LEFTOVER, 1 - total, 0) / unknown.sum(axis=1, keepdims=True).clip(min=1)
    least = np.where(unknown, 1, probabilities).min(axis=1, keepdims=True)
    filled = np.where(unknown, np.minimum(leftover, least), probabilities)
    log_probs = np.log(filled, out=np.full(filled.shape, LOG_ZERO), where=filled > 0)
    # A float32 softmax rounds its top class to 1, but the small classes still say how close it came.
    saturated = (filled.max(axis=1) > 0.999) & (np.abs(total[:, 0] - 1) < 1e-6) & ~unknown.any(axis=1)
    log_probs[saturated] = log_softmax(log_probs[saturated])
    return log_probs
