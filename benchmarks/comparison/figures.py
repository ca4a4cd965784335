"""One evaluator for us and for the peers."""

import numpy as np

from attacks.grading.roc import Roc

Row = tuple[str, dict[str, float]]
TPR, IMAGES = "TPR at 1.0%", "images"


def graded(scores: np.ndarray, member: np.ndarray) -> dict[str, float]:
    roc = Roc.of(scores, member)
    rates = {f"TPR at {fpr:.1%}": roc.tpr_at(fpr).value for fpr in (0.01, 0.001) if roc.resolves(fpr)}
    return rates | {"AUC": roc.auc().value}
