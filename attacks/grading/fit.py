"""The fit control: a model that cannot classify its own training records was probably fed wrongly."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from attacks.arrays import Floats, Ints
from seepage.schemas.reports import FitControl, Reason

# Near chance means less than this share of the way from chance to perfect.
LEAST_SKILL = 0.1
# Relabelling the classes must gain this much balanced accuracy to show that they are out of order.
REORDER_GAIN = 0.1
Answers = tuple[Floats, Ints]


def check_fit(model: str, trained: Answers | None, outside: Answers) -> tuple[FitControl, list[Reason]]:
    """Judge a version by its log-probabilities and the true labels: on its training records, if known."""
    log_probs, labels = trained or outside
    recall = _confusion(log_probs, labels)
    accuracy, chance = _balanced_accuracy(log_probs, labels), 1 / max(len(recall), 2)
    control = FitControl(
        model=model,
        on_training_records=accuracy if trained else None,
        on_non_members=_balanced_accuracy(*outside),
        chance=chance,
    )
    reordered = recall[linear_sum_assignment(recall, maximize=True)].mean()
    # On a handful of records, some order of the classes fits better by luck alone.
    luck = (len(recall) / len(labels)) ** 0.5
    records = "its training records" if trained else "the non-members"
    seen = f"{model} has a balanced accuracy of {accuracy:.2f} on {records}"
    if reordered > accuracy + REORDER_GAIN + luck / 2:
        message = f"{seen}, but {reordered:.2f} with the classes in another order. They are probably mismatched."
        remedy = "Declare `classes` on the model version, in the order of its outputs."
    elif accuracy < chance + LEAST_SKILL * (1 - chance):
        message = f"{seen}, where chance is {chance:.2f}. It was probably fed wrongly."
        remedy = "Check the preprocessing, the scale and order of the inputs, and the order of the classes."
    else:
        return control, []
    return control, [Reason(code="fit", message=message, remedy=remedy)]


def _confusion(log_probs: Floats, labels: Ints) -> Floats:
    """(classes present, classes): the share of each true class that gets each prediction."""
    present, rows = np.unique(labels, return_inverse=True)
    width = log_probs.shape[1]
    counts = np.bincount(rows * width + log_probs.argmax(axis=1), minlength=len(present) * width)
    return counts.reshape(-1, width) / np.bincount(rows)[:, None]


def _balanced_accuracy(log_probs: Floats, labels: Ints) -> float:
    """The better of the model's own decisions and those corrected for class priors.

    A sound model of a rare class may never give it the top probability.
    """
    counts = np.bincount(labels, minlength=log_probs.shape[1])
    prior = np.log(np.where(counts > 0, counts, counts.max()))
    recalls = (
        np.bincount(labels, scores.argmax(axis=1) == labels, len(counts))[counts > 0] / counts[counts > 0]
        for scores in (log_probs, log_probs - prior)
    )
    return float(max(recall.mean() for recall in recalls))
