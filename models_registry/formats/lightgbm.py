"""LightGBM classifiers in their native text format."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray

from attacks.arrays import Ints
from models_registry.boosting import PARAMETERS
from models_registry.data.records import Batch
from models_registry.extras import require
from models_registry.loading import model_format
from models_registry.target import Loading, Retrained, Target
from seepage.errors import InputError
from seepage.schemas.models import Inputs


class LightGbmTarget(Target):
    format = "lightgbm"

    def __init__(self, path: Path) -> None:
        text = path.read_text(encoding="utf-8")
        objective = re.search(r"^objective=(\w+)(?: sigmoid:(\S+))?", text, re.MULTILINE)
        if objective is None or objective[1] not in ("binary", "multiclass", "cross_entropy"):
            raise InputError(
                f"The model's objective is {objective[1] if objective else 'custom'}. Only `binary`, `multiclass` "
                "and `cross_entropy` classifiers can be audited, not regression or ranking models."
            )
        self._lightgbm = require("lightgbm", "lightgbm", "boosting")
        if "\nend of trees" not in text:
            raise InputError(
                "The lightgbm model cannot be read, since it is cut short. Save it again and upload it whole."
            )
        # With these offsets LightGBM reads in threads, where even an error that it detects ends the process.
        text = re.sub(r"^tree_sizes=.*\n", "", text, flags=re.MULTILINE)
        self._booster = booster = self._lightgbm.Booster(model_str=text)
        # The raw score is a logit unless the sigmoid is scaled, or a random forest averages it.
        self._raw = objective[2] in (None, "1") and "\naverage_output\n" not in text
        self.output = "logits" if self._raw else "probabilities"
        names = booster.feature_name()
        if names == [f"Column_{position}" for position in range(len(names))]:
            self.inputs = Inputs(kind="array", shape=[len(names)], dtype="float64")
            return
        self.inputs = Inputs(kind="table", columns=names)
        if booster.pandas_categorical:
            positions = booster.params.get("categorical_feature") or []
            if len(positions) != len(booster.pandas_categorical):
                raise InputError(
                    "The file does not say which columns its categories belong to. Train with every `category` "
                    "column, and no other, as a categorical feature, or encode the categories as numbers."
                )
            self.categories = {
                names[position]: known
                for position, known in zip(sorted(positions), booster.pandas_categorical, strict=True)
            }

    def predict(self, batch: Batch) -> NDArray[Any]:
        return self._booster.predict(self._numbers(batch), raw_score=self._raw)

    def retrained(self, batch: Batch, columns: Ints, seed: int, parameters: Mapping[str, Any]) -> Retrained:
        saved, threads = self._booster.params, torch.get_num_threads()
        settings = {name: saved[name] for name in (*PARAMETERS["lightgbm"], "objective", "num_class") if name in saved}
        settings |= {"num_iterations": self._booster.current_iteration(), **parameters}
        data = self._lightgbm.Dataset(
            self._numbers(batch), columns, categorical_feature=saved.get("categorical_feature") or "auto"
        )
        booster = self._lightgbm.train(settings | {"seed": seed % 2**31, "num_threads": threads, "verbosity": -1}, data)
        return lambda asked: booster.predict(self._numbers(asked), raw_score=self._raw, num_threads=threads)

    def _numbers(self, batch: Batch) -> NDArray[Any]:
        if isinstance(batch, pd.DataFrame):
            # An unknown category becomes -1, which LightGBM takes as missing.
            codes = {name: pd.Index(known).get_indexer(batch[name]) for name, known in self.categories.items()}
            batch = batch.assign(**codes).to_numpy("float64")
        return batch


@model_format("lightgbm", lambda upload: re.match(rb"tree\r?\nversion=", upload.head) is not None, ("lightgbm",))
def load(path: Path, loading: Loading) -> Target:
    return LightGbmTarget(path)
