"""A table of saved predictions, for teams that cannot hand over the model: `id`, then its outputs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from attacks.arrays import Hashes, Ints
from models_registry.data.columns import TextColumn, split_column
from models_registry.data.records import Records, find_roles
from models_registry.data.table_files import read_table
from models_registry.loading import Upload, model_format
from models_registry.target import Loading, StoredAnswers, Target
from seepage.errors import InputError, listing
from seepage.schemas.datasets import DatasetSpec
from seepage.schemas.models import Inputs, OutputKind

# In order of preference. What follows the prefix names the class.
COLUMNS: dict[OutputKind, str] = {
    "logits": r"logits?(?:[_ .:-](.+))?",
    "probabilities": r"(?:probabilit(?:y|ies)|prob[as]?)(?:[_ .:-](.+))?",
    "labels": r"(?:prediction|predicted)()",
}
ONLY_ID = DatasetSpec(label="", subject="", group="")


class SavedPredictions(StoredAnswers):
    format = "predictions"
    inputs = Inputs(kind="key")

    def __init__(self, path: Path) -> None:
        frame = read_table(path, ONLY_ID).frame
        roles = find_roles(list(frame), ONLY_ID)
        outputs = {
            kind: {name: found[1] for name in frame if (found := re.fullmatch(pattern, name, re.IGNORECASE))}
            for kind, pattern in COLUMNS.items()
        }
        self.output = next((kind for kind, columns in outputs.items() if columns), None)
        if "id" not in roles or self.output is None:
            raise InputError(
                f"The file is a table of {listing(frame)}. Saved predictions need `id`, and then `logit_CLASS` or "
                "`prob_CLASS` for each class, one `logit` or `prob` for a binary model, or a `prediction`."
            )
        columns = outputs[self.output]
        if len(columns) == 1 and next(iter(columns.values())) not in (None, "", "1"):
            raise InputError(
                f"The only output is {listing(columns)}. Give a column for each class, or for a binary model, "
                "name the second class's column plain `prob` or `logit`."
            )
        if self.output == "labels":
            answers = TextColumn.of(frame[next(iter(columns))]).texts().astype(str)
            unusable = answers == ""
        else:
            answers = np.column_stack([split_column(frame[name])[0] for name in columns]).astype(np.float64)
            unusable = np.isnan(answers).any(axis=1)
            self.classes = list(columns.values()) if len(columns) > 1 else None
        if unusable.any():
            raise InputError(
                f"Row {unusable.argmax()} (from 0) has an output that is empty or not a number. Fill it in."
            )

        ids = pd.Index(TextColumn.of(frame[roles["id"]]).texts())
        self._ids, self._answers = ids[~ids.duplicated()], answers[~ids.duplicated()]
        differing = (self._answers[self._ids.get_indexer(ids)] != answers).reshape(len(ids), -1).any(axis=1)
        if differing.any():
            raise InputError(
                f"Row {differing.argmax()} (from 0) repeats an id with other outputs. "
                "Give every record an id that is unique across the members and the non-members."
            )

    def __len__(self) -> int:
        return len(self._ids)

    def locate(self, records: Records, fingerprints: Callable[[], Hashes]) -> Ints:
        ids = records.annotations.read("id")
        assert ids is not None
        positions = self._ids.get_indexer(ids.texts())
        # Which records were left out might depend on their outputs, so a partial table is not audited.
        if (absent := np.flatnonzero(positions < 0)).size:
            raise InputError(
                f"The saved predictions lack {len(absent):,} of a dataset's {len(positions):,} ids, first that of "
                f"row {absent[0]} (from 0). Save a prediction for every record."
            )
        return positions

    def predict(self, batch: Ints) -> NDArray[Any]:
        return self._answers[batch]


def _is_table(upload: Upload) -> bool:
    words = re.search(rb"\b(id|logit|prob|predict)", upload.head, re.IGNORECASE)
    return upload.head.startswith(b"PAR1") or bool(words and b"\0" not in upload.head and upload.path.suffix != ".md")


@model_format("predictions", _is_table, last_resort=True)
def load(path: Path, loading: Loading) -> Target:
    return SavedPredictions(path)
