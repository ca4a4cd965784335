"""LiRA: is the target's margin on a record more like those of models trained with it, or without it?

online    log p(margin; mean_in, spread_in) - log p(margin; mean_out, spread_out)
offline   (margin - mean_out) / spread_out, which ranks as its normal distribution function does
"""

import numpy as np

from attacks.arrays import Floats
from attacks.catalogue import Scores, attack
from attacks.evidence import Evidence
from attacks.references.answers import References
from attacks.references.options import QueryingOptions
from attacks.references.statistics import Moments, moments, smoothed

FREEDOM = 8


@attack(
    "lira",
    paper="Carlini et al., Membership Inference Attacks From First Principles",
    needs=("true-labels", "references"),
    calibrated=True,
)
def lira(evidence: Evidence, options: QueryingOptions) -> Scores:
    """A member's margin is like that of references trained on it. The score is the log-likelihood ratio."""
    references, observed = evidence.references(options)
    mode = options.mode_for(references)
    if mode == "offline":
        outside = moments(references.margins.mean(axis=2), ~references.inside)
        return Scores((observed.mean(axis=1) - outside.mean) / outside.spread, {"mode": mode})
    weights = _view_weights(references)
    margins, target = references.margins @ weights.astype(np.float32), observed @ weights
    inside, outside = moments(margins, references.inside), moments(margins, ~references.inside)
    mean_in, variance_in = _steadied(inside, outside)
    variance_out = outside.variance * (1 + 1 / outside.count.clip(min=1))
    ratio = _log_density(target, mean_in, variance_in) - _log_density(target, outside.mean, variance_out)
    return Scores(ratio, {"mode": mode})


def _view_weights(references: References) -> Floats:
    """Fisher's discriminant over the views. Their plain mean would let one that shows nothing dilute the rest."""
    views = np.moveaxis(references.margins, 2, 0)
    even = np.full(len(views), 1 / len(views))
    if len(views) == 1 or len(references.inside) < 4:
        return even
    means = np.array([[moments(view, side).mean for view in views] for side in (references.inside, ~references.inside)])
    covariance = np.mean(
        [
            np.cov(margins.T - np.where(inside, *means))
            for margins, inside in zip(references.margins, references.inside, strict=True)
        ],
        axis=0,
    )
    weights = np.linalg.lstsq(covariance + 1e-3 * np.diag(covariance.diagonal()), (means[0] - means[1]).mean(axis=1))[0]
    return weights / np.abs(weights).sum() if weights.any() else even


def _steadied(inside: Moments, outside: Moments) -> tuple[Floats, Floats]:
    """Draw mean_in toward what records of a like mean_out have, as far as its own references leave it in doubt."""
    usual = outside.mean + smoothed(outside.mean, inside.mean - outside.mean, inside.count)
    doubt = inside.variance / inside.count.clip(min=1)
    variety = np.maximum(smoothed(outside.mean, (inside.mean - usual) ** 2 - doubt, inside.count), 1e-3 * doubt)
    trust = np.where(inside.count > 0, variety / (variety + doubt), 0)
    return usual + trust * (inside.mean - usual), inside.variance + (1 - trust) * variety


def _log_density(values: Floats, mean: Floats, variance: Floats) -> Floats:
    """Student's, but for a constant. Under a normal's thin tails, one odd margin would outrank real members."""
    return -(np.log(variance) + (FREEDOM + 1) * np.log1p((values - mean) ** 2 / (FREEDOM * variance))) / 2
