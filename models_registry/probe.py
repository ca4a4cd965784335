"""Ask a newly registered model about a few records, to learn what it returns and whether it can be trusted."""

import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attacks.arrays import Floats
from models_registry.answers import classes_in, rounding_slack, score_matrix, side_by_side, to_log_probs
from models_registry.data.records import Batch
from models_registry.examples import made_up_batch, take
from models_registry.names import loose
from models_registry.target import Answer, Target
from seepage.errors import Fault, InputError, explaining, listing
from seepage.schemas.models import ModelInfo, ModelSpec, OutputKind

# Probabilities that differ by less are the same to rounding, also between batch sizes and in half precision.
TOLERANCE = 2e-2
# Repeating the very same call should change nothing but the order of floating-point sums.
REPEAT_TOLERANCE = 1e-5
# How closely the owner's predictions must be reproduced. It allows for rounding them to two decimals.
PROOF_TOLERANCE = 6e-3


@dataclass(frozen=True)
class Proof:
    """The owner's own predictions for some prepared records."""

    batch: Batch
    predictions: list[Any]


def probe(target: Target, spec: ModelSpec, batch: Batch | None = None, proof: Proof | None = None) -> ModelInfo:
    batch = made_up_batch(target) if batch is None else batch
    remedy = "Check that it runs where it was made, or name a `sample` dataset that shows what it takes."
    with explaining("The model fails on a trial batch", remedy):
        first = target.predict(batch)
        started = time.perf_counter()
        second = target.predict(batch)
        seconds = (time.perf_counter() - started) / len(batch)
        alone = target.predict(take(batch, slice(1)))

    info = _describe(target, spec, first)
    once, again, single = side_by_side(info, first, second, alone)
    noise = float(np.abs(once - again).max())
    if not target.remote and noise > REPEAT_TOLERANCE:
        raise InputError(
            "The model gives different outputs for the same records. It was probably exported in training mode: "
            "call `model.eval()` first, and turn off any other randomness."
        )
    if not target.remote and info.output != "labels" and np.abs(once[:1] - single).max() > TOLERANCE:
        raise InputError(
            "The model's output for a record depends on the other records in its batch. Export it in `eval()` "
            "mode, with batch norm that keeps running statistics, and with the batch as the first axis."
        )
    found = {
        "noise": noise if noise > REPEAT_TOLERANCE else 0,
        "seconds_per_record": seconds,
        "differentiable": type(target).network is not Target.network,
        "refittable": type(target).retrained is not Target.retrained,
        "accepts_missing": target.remote or _accepts_missing(target, batch, info),
    }
    info = info.model_copy(update=found)
    return info if proof is None else _verify(target, info, proof)


def _describe(target: Target, spec: ModelSpec, answer: Answer) -> ModelInfo:
    run = target.recording.manifest.info if target.recording else None
    info = ModelInfo(format=target.format, inputs=target.inputs, output="labels", run=run)
    classes = spec.classes or target.classes
    found: dict[str, Any] = {"classes": classes, "class_count": classes and len(classes)}
    if isinstance(answer, list):
        frame = pd.DataFrame(answer, dtype=np.float64)
        found["output"] = spec.output or ("probabilities" if _within_unit(frame.fillna(0).to_numpy()) else "logits")
        complete = frame.notna().all(axis=None) and np.allclose(frame.sum(axis=1), 1, atol=1e-3) and frame.shape[1] > 1
        if not classes:
            # A confident top-k reply can look complete, and those show at most a usual k of classes.
            count = frame.shape[1] if complete and frame.shape[1] not in (3, 5, 10) else None
            found |= {
                "classes": sorted(frame.columns, key=loose),
                "class_count": count,
                "classes_ordered": False,
            }
    elif spec.output == "labels" or (answer.dtype.kind != "f" and answer[0].size == 1 and not spec.output):
        if answer[0].size != 1:
            raise InputError(Fault("output", "The model returns several values for each record, so not labels."))
    else:
        scores = score_matrix(answer)
        found["output"] = spec.output or _output_kind(scores, target.output)
        found["class_count"] = max(scores.shape[1], 2)
        if classes and len(classes) != found["class_count"]:
            message = f"There are {len(classes)} ({listing(classes)}), but the model has {found['class_count']}."
            raise InputError(Fault("classes", f"{message} Give one for each output, in order."))
    return info.model_copy(update=found)


def _within_unit(scores: Floats) -> bool:
    return bool(((scores >= 0) & (scores <= 1 + 1e-6)).all())


def _output_kind(scores: Floats, from_format: OutputKind | None) -> OutputKind:
    if not _within_unit(scores):
        return "logits"
    total, slack = scores.sum(axis=1), rounding_slack(scores.shape[1])
    if from_format == "logits" or (scores.shape[1] == 1 and from_format):
        return from_format or "logits"
    if scores.shape[1] > 1 and np.allclose(total, 1, atol=slack):
        return "probabilities"
    if not from_format and (scores == scores[0]).all():
        # A constant model gives the same result either way.
        return "logits"
    doubt = (
        "The model returns one value between 0 and 1, which could be a probability, a logit or a label."
        if scores.shape[1] == 1
        else "The model's outputs lie between 0 and 1 but do not sum to 1. Multi-label models cannot be audited."
    )
    raise InputError(Fault("output", f"{doubt} Declare `output` as `logits`, `probabilities` or `labels`."))


def _accepts_missing(target: Target, batch: Batch, info: ModelInfo) -> bool:
    """Only a model of arrays is tried. A table's columns may each take missing values or not."""
    if not isinstance(batch, np.ndarray) or info.inputs.kind != "array":
        return True
    if batch.dtype.kind != "f" or info.output == "labels":
        return False
    holed = batch[:2].copy()
    holed.reshape(len(holed), -1)[:, ::2] = np.nan
    try:
        return bool(np.isfinite(np.asarray(target.predict(holed), dtype=np.float64)).all())
    except Exception:  # Each library refuses NaN with an error of its own.
        return False


def _verify(target: Target, info: ModelInfo, proof: Proof) -> ModelInfo:
    with explaining("The model fails on the sample", "Check that the sample is what the model takes."):
        answer = target.predict(proof.batch)
    with explaining("The predictions cannot be read", "Give a list with one label or list of scores per record."):
        theirs: Any = proof.predictions if isinstance(proof.predictions[0], dict) else np.array(proof.predictions)
        labelled = not isinstance(theirs, list) and theirs.ndim == 1 and theirs.dtype.kind != "f"
        classes = classes_in(info, answer)
        ours = np.exp(to_log_probs(answer, info.output, classes))
        # The owner may have kept logits, or the probabilities that they give.
        kinds: list[OutputKind] = ["labels"] if labelled else [info.output]
        if not labelled and _within_unit(pd.DataFrame(theirs).fillna(0).to_numpy()):
            kinds.append("probabilities")
        readings: list[Floats] = []
        for kind in kinds:
            with suppress(InputError) if readings else nullcontext():
                readings.append(np.exp(to_log_probs(theirs, kind, classes)))
    if labelled:
        ours = (ours == ours.max(axis=1, keepdims=True)).astype(np.float64)
    gaps = min((np.abs(ours - reading).max(axis=1) for reading in readings), key=np.max)
    if gaps.max() > PROOF_TOLERANCE + 3 * info.noise:
        message = (
            f"The service does not reproduce them: for record {gaps.argmax()} of the sample, a probability differs by "
            f"{gaps.max():.3f}. It is not feeding the model as you do. Check the preprocessing, the columns and the "
            "order of the classes."
        )
        raise InputError(Fault("predictions", message))
    # Labels can agree although the inputs are somewhat off, so only scores are proof.
    return info.model_copy(update={"verified": not labelled})
