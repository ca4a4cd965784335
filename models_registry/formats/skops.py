"""scikit-learn classifiers and pipelines in skops files, loaded with a fixed list of trusted types."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from attacks.arrays import LOG_ZERO, Ints
from attacks.evidence import UnavailableError
from models_registry.data.records import Batch
from models_registry.examples import TEXTS, pieces
from models_registry.extras import require
from models_registry.loading import model_format
from models_registry.names import as_text
from models_registry.target import Loading, Retrained, Target
from seepage.errors import InputError, listing
from seepage.schemas.models import Inputs

# Beyond what skops trusts itself. These hold data and run no code on loading. A crafted tree can still crash
# a prediction, which is why skops leaves trees out and why the runner is disposable.
TRUSTED = frozenset(
    """
    builtins.bytearray builtins.object collections.OrderedDict collections.defaultdict functools.partial numpy.dtype
    lightgbm.basic.Booster lightgbm.sklearn.LGBMClassifier xgboost.core.Booster xgboost.sklearn.XGBClassifier
    sklearn._loss._loss.CyExponentialLoss sklearn._loss._loss.CyHalfBinomialLoss
    sklearn._loss._loss.CyHalfMultinomialLoss sklearn._loss.link.HalfLogitLink sklearn._loss.link.Interval
    sklearn._loss.link.LogitLink sklearn._loss.link.MultinomialLogit sklearn._loss.loss.ExponentialLoss
    sklearn._loss.loss.HalfBinomialLoss sklearn._loss.loss.HalfMultinomialLoss
    sklearn.calibration._CalibratedClassifier sklearn.calibration._SigmoidCalibration
    sklearn.calibration._TemperatureScaling sklearn.compose._column_transformer._RemainderColsList
    sklearn.compose._column_transformer.make_column_selector
    sklearn.ensemble._hist_gradient_boosting.binning._BinMapper
    sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor
    sklearn.feature_selection._univariate_selection.chi2 sklearn.feature_selection._univariate_selection.f_classif
    sklearn.metrics._classification.accuracy_score sklearn.metrics._dist_metrics.EuclideanDistance64
    sklearn.metrics._dist_metrics.ManhattanDistance64 sklearn.metrics._scorer._PassthroughScorer
    sklearn.metrics._scorer._Scorer sklearn.model_selection._split.KFold
    sklearn.model_selection._split.StratifiedKFold sklearn.neighbors._ball_tree.BallTree
    sklearn.neighbors._kd_tree.KDTree sklearn.neural_network._stochastic_optimizers.AdamOptimizer
    sklearn.neural_network._stochastic_optimizers.SGDOptimizer sklearn.tree._tree.Tree sklearn.utils._bunch.Bunch
    sklearn.utils.validation.check_array
    """.split()  # noqa: SIM905
)
LEAST_SHARE = 1024
VECTORIZERS = (CountVectorizer, HashingVectorizer)


class SklearnTarget(Target):
    format = "skops"

    def __init__(self, model: Any) -> None:
        if not is_classifier(model) or np.ndim(model.classes_[0]) or getattr(model, "multilabel_", False):
            raise InputError(
                f"The {type(model).__name__} is not a classifier with one label per record. "
                "Regression and multi-label models cannot be audited."
            )
        self._model = model
        self.classes = [as_text(label) for label in model.classes_.tolist()]
        if hasattr(model, "predict_proba"):
            self._answer, self.output = model.predict_proba, "probabilities"
        elif hasattr(model, "decision_function"):
            self._answer, self.output = model.decision_function, "logits"
        else:
            self._answer = model.predict

        self._named = hasattr(model, "feature_names_in_")
        if _reads_text(model):
            self.inputs = Inputs(kind="text")
            return
        names = list(model.feature_names_in_) if self._named else [str(n + 1) for n in range(model.n_features_in_)]
        self.categories = dict(_categories(model, names))
        if self._named or any(isinstance(value, str) for known in self.categories.values() for value in known):
            self.inputs = Inputs(kind="table", columns=names)
        else:
            self.inputs = Inputs(kind="array", shape=[len(names)], dtype="float64")

    def predict(self, batch: Batch) -> NDArray[Any]:
        batch = self._as_fitted(batch)
        # A forest predicts on one core here, so each core takes a share of the rows.
        threads = torch.get_num_threads() if hasattr(_steps(self._model)[-1], "estimators_") else 1
        share = max(-(-len(batch) // threads), LEAST_SHARE)
        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(self._answer_alone, pieces(batch, share))))

    def retrained(self, batch: Batch, columns: Ints, seed: int, parameters: Mapping[str, Any]) -> Retrained:
        model, (seen, codes) = _unfitted(self._model, seed), np.unique(columns, return_inverse=True)
        # XGBoost insists on classes from 0 without a gap. Others may weigh classes by name.
        numbered = type(_steps(model)[-1]).__module__.startswith("xgboost")
        with joblib.parallel_config(backend="threading"):
            model.fit(self._as_fitted(batch), codes if numbered else self._model.classes_[columns])
        fitted, count = SklearnTarget(model), len(self._model.classes_)

        def answer(asked: Batch) -> NDArray[Any]:
            scores = fitted.predict(asked)
            if len(seen) == count:
                return scores
            widened = np.full((len(scores), count), 0 if fitted.output == "probabilities" else LOG_ZERO, dtype=float)
            widened[:, seen] = scores if scores.ndim == 2 else np.column_stack([np.zeros(len(scores)), scores])
            return widened

        return answer

    def _as_fitted(self, batch: Batch) -> Batch:
        return batch.to_numpy(object) if isinstance(batch, pd.DataFrame) and not self._named else batch

    def _answer_alone(self, part: Batch) -> NDArray[Any]:
        """On this thread, whatever `n_jobs` the model was saved with."""
        with joblib.parallel_config(backend="sequential"):
            return self._answer(part)


def _unfitted(model: Any, seed: int) -> Any:
    """A search is replaced by the model that it chose."""
    model = clone(getattr(model, "best_estimator_", model))
    settings = model.get_params()
    kinds = {type(part).__name__ for part in (model, *settings.values())}
    # A frozen part remembers the members, and a search could set `memory`, from where a pipeline loads pickles.
    if odd := [kind for kind in kinds if kind == "FrozenEstimator" or kind.endswith("SearchCV")]:
        raise UnavailableError(f"A model that holds {listing(odd)} cannot be fitted again. Name `references` instead.")
    ours = {"random_state": seed % 2**31, "n_jobs": torch.get_num_threads(), "memory": None}
    if getattr(_steps(model)[-1], "early_stopping_rounds", None):
        raise UnavailableError("The model stopped early on records that are not here. Upload its own XGBoost file.")
    # A rare category may be in none of a reference's training records.
    for part in settings.values():
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        elif isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return model.set_params(**{name: ours[key] for name in settings if (key := name.rpartition("__")[2]) in ours})


def _steps(model: Any) -> list[Any]:
    model = getattr(model, "best_estimator_", model)
    if hasattr(model, "calibrated_classifiers_"):
        return _steps(model.calibrated_classifiers_[0].estimator)
    if isinstance(model, Pipeline):
        return [step for _, part in model.steps for step in _steps(part)]
    return _steps(model.transformer_list[0][1]) if isinstance(model, FeatureUnion) else [model]


def _reads_text(model: Any) -> bool:
    first = _steps(model)[0]
    if isinstance(first, VECTORIZERS) and first.input != "content":
        raise InputError("The model's vectorizer reads files. Set its `input` to 'content' before saving.")
    return isinstance(first, VECTORIZERS)


def _categories(model: Any, columns: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
    """What the first encoder that each column reaches was fitted on."""
    if _reads_text(model):
        # Any text passes through unchanged. These only show the probe what kind of cell to make up.
        yield from ((name, TEXTS) for name in columns)
    markers = []
    for step in _steps(model):
        if isinstance(step, SimpleImputer):
            markers += [step.missing_values] if isinstance(step.missing_values, str) else []
            continue
        if isinstance(step, ColumnTransformer):
            for name, part, _ in step.transformers_:
                yield from _categories(part, [columns[index] for index in step._transformer_to_input_indices[name]])
        elif len(getattr(step, "categories_", ())) == len(columns):
            yield from (
                (name, [*known.tolist(), *markers]) for name, known in zip(columns, step.categories_, strict=True)
            )
        elif getattr(step, "_preprocessor", None) is not None:
            yield from _categories(step._preprocessor, columns)
        return


@model_format("skops", lambda upload: "schema.json" in upload.zipped and "MLmodel" not in upload.zipped, ("skops.io",))
def load(path: Path, loading: Loading) -> Target:
    skops = require("skops.io", "skops", "sklearn")
    needed = skops.get_untrusted_types(file=path)
    if untrusted := sorted(set(needed) - TRUSTED):
        raise InputError(
            f"The file refers to {listing(untrusted)}, which could run code. Replace custom functions and classes "
            "with scikit-learn's own, or audit the model behind an endpoint or by its saved predictions."
        )
    return SklearnTarget(skops.load(path, trusted=needed))
