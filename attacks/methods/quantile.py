"""Calibration without reference models: predict from non-members what margin a record should have.

The paper regresses the margin on the features. Regressing every logit and taking the margin of the
prediction finds several times more members, since logits are far smoother in the features than a margin is.
"""

import numpy as np
from pydantic import Field

from attacks.arrays import Floats, centred_logits, margin
from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence
from attacks.pool import Pool

RIDGE = 0.1
# A class's own centre and spread count for as much as the overall ones when it has this many non-members.
CLASS_PRIOR = 30


class QuantileOptions(Options):
    anchors: int = Field(2048, ge=16, le=16384)
    """The most non-members that the regression is fitted on. Its time grows with their cube."""


@attack(
    "quantile",
    paper="Bertran et al., Scalable Membership Inference Attacks via Quantile Regression",
    needs=("true-labels", "features"),
    calibrated=True,
    cross_fitted=True,
)
def quantile(evidence: Evidence, options: QuantileOptions) -> Scores:
    """Members have a higher margin than non-members like them. The score is the excess, in spreads."""
    from attacks.kernel import regress

    pool, logits = evidence.pool, centred_logits(evidence.log_probs)
    anchors = pool.anchors(~pool.member, options.anchors, evidence.seed)
    expected = regress(evidence, anchors, logits[anchors], ridge=RIDGE)
    excess = margin(logits, pool.label) - margin(expected, pool.label)
    # Rounding makes ties of differences that are only floating-point noise.
    return Scores(_standardise(excess.round(6), pool, evidence.seed))


def _standardise(excess: Floats, pool: Pool, seed: int) -> Floats:
    """Centre and scale within each class, by the non-members of the other half."""
    half, classes = pool.halves(seed), pool.label.max() + 1
    scores = excess.copy()
    for side in (half, ~half):
        known = ~side & ~pool.member
        if not known.any() or (variance := excess[known].var()) < 1e-10:
            continue
        labels, deviation = pool.label[known], excess[known] - excess[known].mean()
        weight = np.bincount(labels, minlength=classes) + CLASS_PRIOR
        shift = np.bincount(labels, deviation, classes) / weight
        squares = np.bincount(labels, (deviation - shift[labels]) ** 2, classes)
        spread = np.sqrt((squares + CLASS_PRIOR * variance) / weight)
        own = pool.label[side]
        scores[side] = (excess[side] - excess[known].mean() - shift[own]) / spread[own]
    return scores
