"""From one attack's scores to the figures of its report."""

import math
from typing import Any

import numpy as np

from attacks.arrays import Floats, Hashes, Mask
from attacks.grading.roc import ALPHA, CROSS_FIT_INFLATION, Bounds, Roc, Sizes, rate_bounds
from attacks.pool import Pool
from seepage.schemas.reports import Curve, Estimate, Evaluation

# The FPR at which each of a policy's TPR limits is measured.
LIMITED_RATES = {"tpr_at_1pct_fpr": 0.01, "tpr_at_01pct_fpr": 0.001}
CURVE_POINTS = 200
BAND_RATES = (1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)


def evaluate(roc: Roc, scores: Floats, member: Mask, units: Hashes, half: Mask) -> Evaluation:
    """Every figure for the `scores` that made `roc`. `half` is a random split that keeps units whole."""
    return Evaluation(
        **limited_figures(roc, member),
        accuracy=_accuracy(scores, member, units, half, roc.inflation),
        tpr_at_10pct_fpr=_tpr(roc, 0.1),
        fpr_at_80pct_tpr=estimate(roc.fpr_at(0.8))
        if roc.sizes.members >= 5
        else Estimate(reason="Needs at least 5 independent members."),
        roc=_thin(roc),
    )


def headline_figures(scores: Floats, positive: Mask, pool: Pool, seed: int) -> dict[str, Any]:
    """For cross-fitted scores that answer a question on the side, and do not bear on the verdict."""
    roc = Roc.of(scores, positive, Sizes.of(positive, pool.unit), CROSS_FIT_INFLATION)
    figures = evaluate(roc, scores, positive, pool.unit, pool.halves(seed))
    return figures.model_dump(include={"auc", "accuracy", "tpr_at_1pct_fpr"})


def limited_figures(roc: Roc, member: Mask) -> dict[str, Any]:
    """The fields of `Figures`."""
    return {
        "members": int(member.sum()),
        "non_members": int((~member).sum()),
        "auc": estimate(roc.auc()),
        **{name: _tpr(roc, fpr) for name, fpr in LIMITED_RATES.items()},
    }


def estimate(bounds: Bounds) -> Estimate:
    return Estimate(value=bounds.value, low=bounds.low, high=bounds.high)


def _tpr(roc: Roc, fpr: float) -> Estimate:
    if roc.resolves(fpr):
        return estimate(roc.tpr_at(fpr))
    needed, had = math.ceil(1 / fpr), int(roc.sizes.non_members)
    return Estimate(reason=f"Needs at least {needed} independent non-members; there are {had}.")


def _accuracy(scores: Floats, member: Mask, units: Hashes, half: Mask, inflation: float) -> Estimate:
    if any(member[side].all() or not member[side].any() for side in (half, ~half)):
        return Estimate(reason="Too few records to choose a threshold on one half and test it on the other.")
    folds = []
    for tuning, graded in ((half, ~half), (~half, half)):
        tuned = Roc.of(scores[tuning], member[tuning])
        accused = scores[graded] >= tuned.thresholds[np.argmax(tuned.tpr - tuned.fpr)]
        truth = member[graded]
        sizes = Sizes.of(truth, units[graded])
        trials = 4 / (1 / sizes.members + 1 / sizes.non_members) / inflation
        # The halves depend on each other, so they share `ALPHA` and are never pooled.
        folds.append(rate_bounds((accused[truth].mean() + 1 - accused[~truth].mean()) / 2, trials, ALPHA / 2))
    return estimate(Bounds(*np.mean(folds, axis=0).tolist()))


def _thin(roc: Roc) -> Curve:
    """Points of the curve at FPRs spread evenly on a log axis."""
    rates = np.geomspace(roc.fpr[roc.fpr > 0][0], 1, CURVE_POINTS)
    points = sorted({0, roc.last_within(0), *map(roc.last_within, rates)})
    band = [(fpr, *np.round(roc.tpr_at(fpr)[1:], 6)) for fpr in BAND_RATES if roc.resolves(fpr)]
    return Curve(fpr=roc.fpr[points].round(9).tolist(), tpr=roc.tpr[points].round(9).tolist(), band=band)
