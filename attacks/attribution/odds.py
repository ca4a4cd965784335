"""From a coefficient to the odds that its record was in an update.

A record that the model already fits adds almost no gradient, so a coefficient of 0 says nothing about it. The same 0
clears a record that the model gets wrong. So the score is a likelihood ratio: z is normal for a non-member, and for
a member has an exponential part too, whose mean grows with the record's loss gradient.
"""

import numpy as np
from scipy import special

from attacks.arrays import Floats, Mask
from attacks.attribution.regression import Coefficients

POWERS = (0.5, 1.0)
STRENGTHS = np.geomspace(1, 1000, 16)
SHARES = (0.01, 0.1, 0.5)


def log_odds(found: Coefficients, pull: Floats, scored: Mask) -> Floats:
    """For the `scored` candidates. `pull` is 1 - p(true class), averaged over the update."""
    # Training adds no negative coefficient, so those show the noise.
    below = found.z[found.z < 0]
    z = found.z[scored] / max(np.sqrt(np.mean(below**2)) if len(below) else 0, 1e-6 * np.abs(found.z).max(), 1e-30)
    ratios = []
    for power in POWERS:
        expected = ((pull + 1e-12) ** power * found.sensitivity)[scored]
        ratios += [_ratio(z, strength * expected / np.quantile(expected, 0.9)) for strength in STRENGTHS]

    def likelihood(ratio: Floats) -> float:
        """Of the candidates as an unlabelled mixture."""
        return max(np.logaddexp(ratio + np.log(share), np.log1p(-share)).sum() for share in SHARES)

    return max(ratios, key=likelihood)


def _ratio(z: Floats, mean: Floats) -> Floats:
    """log of the density of (normal + exponential of that mean) at z, over the normal's."""
    excess = z - 1 / mean
    low = np.log(special.erfcx(-np.minimum(excess, 0) / np.sqrt(2)) / 2)
    high = np.maximum(excess, 0) ** 2 / 2 + special.log_ndtr(np.maximum(excess, 0))
    return np.where(excess < 0, low, high) + np.log(np.sqrt(2 * np.pi) / mean)
