"""XGBoost classifiers in their native JSON or UBJSON."""

import copy
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from attacks.arrays import Ints
from attacks.evidence import UnavailableError
from models_registry.boosting import xgboost_parameters
from models_registry.data.records import Batch
from models_registry.extras import require
from models_registry.loading import Upload, model_format
from models_registry.target import Loading, Retrained, Target
from seepage.errors import InputError
from seepage.schemas.models import Inputs

OBJECTIVES = {"binary:logistic", "binary:logitraw", "multi:softmax", "multi:softprob", "reg:logistic"}


class XGBoostTarget(Target):
    format = "xgboost"
    output = "logits"

    def __init__(self, path: Path) -> None:
        self._xgboost = require("xgboost", "xgboost-cpu", "boosting")
        self._booster = booster = self._xgboost.Booster(model_file=bytearray(path.read_bytes()))
        learner = json.loads(booster.save_config())["learner"]
        objective, self._kind = learner["objective"]["name"], learner["gradient_booster"]["name"]
        if objective not in OBJECTIVES or int(learner["learner_model_param"].get("num_target", 1)) > 1:
            raise InputError(
                f"The model's objective is {objective}, or it has several targets. Only classifiers with one label "
                "per record can be audited, not regression, ranking or multi-label models."
            )
        # After early stopping, XGBClassifier predicts with the best iteration, and a bare Booster with all.
        best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
        self._rounds = (0, int(best) + 1 if best else 0)
        if booster.feature_names is None:
            self.inputs = Inputs(kind="array", shape=[booster.num_features()])
            return
        self.inputs = Inputs(kind="table", columns=booster.feature_names)
        stored = booster.get_categories(export_to_arrow=True)
        if not stored.empty():
            self.categories = {name: known.to_pylist() for name, known in stored.to_arrow() if known is not None}

    def predict(self, batch: Batch) -> NDArray[Any]:
        batch = self._with_categories(batch)
        if self._kind == "gblinear":
            return self._booster.predict(self._xgboost.DMatrix(batch), output_margin=True)
        return self._booster.inplace_predict(batch, iteration_range=self._rounds, predict_type="margin")

    def retrained(self, batch: Batch, columns: Ints, seed: int, parameters: Mapping[str, Any]) -> Retrained:
        if self._kind != "gbtree":
            raise UnavailableError(f"The file of a '{self._kind}' booster does not show how it was trained.")
        shown = xgboost_parameters(json.loads(self._booster.save_raw("json"))["learner"])
        settings = shown | {"n_estimators": self._rounds[1] or self._booster.num_boosted_rounds()} | dict(parameters)
        rounds = settings.pop("n_estimators")
        data = self._xgboost.DMatrix(self._with_categories(batch), np.asarray(columns), enable_categorical=True)
        fitted = copy.copy(self)
        fitted._rounds = (0, 0)
        fitted._booster = self._xgboost.train(
            settings | {"seed": seed, "nthread": torch.get_num_threads()}, data, rounds
        )
        return fitted.predict

    def _with_categories(self, batch: Batch) -> Batch:
        columns = {name: _categorical(batch[name], known) for name, known in self.categories.items()}
        return batch.assign(**columns) if columns else batch


def _categorical(column: pd.Series, known: Any) -> pd.Categorical:
    """A category that training never saw is missing."""
    categories = pd.Index(known)
    return pd.Categorical.from_codes(categories.get_indexer(column), categories)


def _is_xgboost(upload: Upload) -> bool:
    return re.match(rb'\s*\{(\s*"|L\0{7}\x07|[iU]\x07)learner', upload.head) is not None


@model_format("xgboost", _is_xgboost, runtime=("xgboost",))
def load(path: Path, loading: Loading) -> Target:
    return XGBoostTarget(path)
