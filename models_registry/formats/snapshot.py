"""An endpoint's answers as one job kept them, found again by each record's fingerprint."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from attacks.arrays import Floats, Hashes, Ints, find_sorted
from models_registry.data.records import Records
from models_registry.loading import model_format
from models_registry.target import Loading, StoredAnswers, Target
from seepage.schemas.models import Inputs, ModelInfo


def save_snapshot(
    path: Path,
    fingerprints: Hashes,
    log_probs: Floats,
    source: ModelInfo,
    classes: list[str],
    columns: Sequence[str],
) -> ModelInfo:
    """`columns` are those of a table that the fingerprints cover."""
    keys, first = np.unique(fingerprints, return_index=True)
    labels_only = source.output == "labels"
    answers = np.array(classes)[log_probs.argmax(axis=1)] if labels_only else log_probs
    np.savez(
        path,
        fingerprints=keys,
        answers=answers[first],
        classes=np.array(classes),
        columns=np.array(columns, dtype=str),
    )
    return ModelInfo(
        format="snapshot",
        inputs=Inputs(kind="key", columns=list(columns)),
        output="labels" if labels_only else "logits",
        class_count=len(classes),
        classes=classes,
        classes_ordered=source.classes_ordered,
        accepts_missing=True,
    )


class Snapshot(StoredAnswers):
    format = "snapshot"

    def __init__(self, path: Path) -> None:
        with np.load(path) as saved:
            self._keys, self._answers = saved["fingerprints"], saved["answers"]
            self.classes = saved["classes"].tolist()
            self.inputs = Inputs(kind="key", columns=saved["columns"].tolist())

    def __len__(self) -> int:
        return len(self._keys)

    def locate(self, records: Records, fingerprints: Callable[[], Hashes]) -> Ints:
        return find_sorted(self._keys, fingerprints())

    def predict(self, batch: Ints) -> Floats:
        return self._answers[batch]


@model_format("snapshot", lambda upload: {"fingerprints.npy", "answers.npy"} <= set(upload.zipped))
def load(path: Path, loading: Loading) -> Target:
    return Snapshot(path)
