"""LiRA: is the target's margin on a record more like those of models trained with it, or without it?

online    log N(margin; mean_in, spread_in) - log N(margin; mean_out, spread_out)
offline   (margin - mean_out) / spread_out, which ranks as its normal distribution function does
"""

import numpy as np

from attacks.arrays import Floats
from attacks.catalogue import Scores, attack
from attacks.evidence import Evidence
from attacks.references.options import QueryingOptions
from attacks.references.statistics import Moments, moments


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
    margins, target = references.margins.mean(axis=2), observed.mean(axis=1)
    outside = moments(margins, ~references.inside)
    if mode == "offline":
        return Scores((target - outside.mean) / outside.spread, {"mode": mode})
    inside = moments(margins, references.inside)
    return Scores(_log_ratio(target, inside, outside), {"mode": mode})


def _log_ratio(target: Floats, inside: Moments, outside: Moments) -> Floats:
    return (
        np.log(outside.spread / inside.spread)
        + ((target - outside.mean) ** 2 / outside.variance - (target - inside.mean) ** 2 / inside.variance) / 2
    )
