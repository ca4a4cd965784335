"""From a coefficient to the odds that its record was in an update.

A record that the model already fits adds almost no gradient, so a coefficient of 0 says nothing about it. The same 0
clears a record that the model gets wrong. So the score is a likelihood ratio: z is normal for a non-member, and for
a member has an exponential part too, whose mean grows with the record's loss gradient.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from attacks.arrays import Floats, Mask
from attacks.attribution.regression import Coefficients

POWERS = (0.5, 1.0)
STRENGTHS = np.geomspace(1, 1000, 16)
SHARES = (0.01, 0.1, 0.5)
CUTS = np.arange(1, 10) / 10
MOST_FITTED, CAP = 4096, 50


def log_odds(found: Coefficients, pull: Floats, *, scored: Mask | None = None, margins: Floats | None = None) -> Floats:
    """For the `scored` candidates. `pull` is 1 - p(true class), averaged over the training.

    With `margins`, a model is taken to fit its members to at least some margin, which is found along with the rest: as
    whatever makes the candidates likeliest as an unlabelled mixture.
    """
    # Training adds no negative coefficient, so those show the noise.
    below = found.z[found.z < 0]
    noise = max(np.sqrt(np.mean(below**2)) if len(below) else 0, 1e-6 * np.abs(found.z).max(), 1e-30)
    z, pull, sensitivity = (
        each if scored is None else each[scored] for each in (found.z / noise, pull, found.sensitivity)
    )
    sample = np.argsort(z)[:: -(-len(z) // MOST_FITTED)]
    shapes = [(pull + 1e-12) ** power * sensitivity for power in POWERS]
    means = [strength * shape / np.quantile(shape, 0.9) for shape in shapes for strength in STRENGTHS]
    priors = list(_priors(len(z), margins))
    ratios, shares = np.array([_ratio(z[sample], mean[sample]) for mean in means]), np.array(priors)[:, sample]
    # Beyond the cap a ratio adds the same to every likelihood but for a constant, which is put back.
    odds, beyond = np.exp(ratios.clip(max=CAP)), (ratios - CAP).clip(min=0).sum(axis=1)
    likelihoods = np.array([np.log1p(share * (odds - 1)).sum(axis=1) + beyond for share in shares])
    prior, mean = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
    return _ratio(z, means[mean]) + (0 if margins is None else special.logit(priors[prior]))


def _priors(count: int, margins: Floats | None) -> Iterator[Floats]:
    """The chance that each candidate is a member."""
    yield from (np.full(count, share) for share in SHARES)
    if margins is not None:
        for least in np.quantile(margins, CUTS):
            fitted = 0.001 + 0.999 * special.expit(margins - least)
            yield from (share * fitted for share in (0.5, 0.75, 0.95))


def _ratio(z: Floats, mean: Floats) -> Floats:
    """log of the density of (normal + exponential of that mean) at z, over the normal's."""
    excess = z - 1 / mean
    low = np.log(special.erfcx(-np.minimum(excess, 0) / np.sqrt(2)) / 2)
    high = np.maximum(excess, 0) ** 2 / 2 + special.log_ndtr(np.maximum(excess, 0))
    return np.where(excess < 0, low, high) + np.log(np.sqrt(2 * np.pi) / mean)
