"""RMIA: a member is likelier under the target than under models in general.

r        p_target / p, where p is the mean probability of the true class over references
online   p = (mean_in + mean_out) / 2
offline  p = (1 + a) / 2 x mean_out + (1 - a) / 2

The paper goes on to rank r among other records' ratios, which keeps the order and adds ties. The score is log r.
"""

import numpy as np
from pydantic import Field
from scipy import special

from attacks.arrays import Floats, Mask
from attacks.catalogue import Scores, attack
from attacks.evidence import Evidence
from attacks.references.options import QueryingOptions


class RmiaOptions(QueryingOptions):
    a: float = Field(0.3, ge=0, le=1)
    """Offline, a member's probability is taken to be a x mean_out + 1 - a."""
    temperature: float = Field(2, gt=0, le=100)
    """Margins are divided by it, so that confident answers stay apart."""


@attack(
    "rmia",
    paper="Zarifzadeh et al., Low-Cost High-Power Membership Inference Attacks",
    needs=("true-labels", "references"),
    calibrated=True,
)
def rmia(evidence: Evidence, options: RmiaOptions) -> Scores:
    """A member is likelier under the target than under references. The score is the log of that ratio."""
    references, observed = evidence.references(options)
    mode = options.mode_for(references)

    def mean(chosen: Mask, otherwise: Floats | float) -> Floats:
        total = sum(
            special.expit(row.astype(np.float64) / options.temperature) * used[:, None]
            for row, used in zip(references.margins, chosen, strict=True)
        )
        count = chosen.sum(axis=0)[:, None]
        return np.where(count > 0, total / count.clip(min=1), otherwise)

    outside = mean(~references.inside, mean(references.inside, 0.5))
    inside: Floats = options.a * outside + 1 - options.a
    if mode == "online":
        inside = mean(references.inside, inside)
    ratios = special.log_expit(observed / options.temperature) - np.log(((inside + outside) / 2).clip(min=1e-300))
    return Scores(ratios.mean(axis=1), {"mode": mode})
