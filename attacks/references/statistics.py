"""Each record's mean and spread over reference models, when there are too few to trust its own alone."""

from dataclasses import dataclass

import numpy as np

from attacks.arrays import Floats, Mask

# Records with like means pool their figures, in up to this many bins of at least this many records.
MOST_BINS, LEAST_BIN = 32, 100
# The pooled variance counts for as much as this many of a record's own references.
VARIANCE_PRIOR = 8


@dataclass(frozen=True)
class Moments:
    mean: Floats
    variance: Floats
    count: Floats

    @property
    def spread(self) -> Floats:
        return np.sqrt(self.variance)


def moments(margins: Floats, chosen: Mask) -> Moments:
    """Over the `chosen` of (references, records). A record with none gets the mean over all, and a count of 0."""
    count = chosen.sum(axis=0)
    mean = np.where(count > 0, margins.sum(0, np.float64, where=chosen) / count.clip(min=1), margins.mean(axis=0))
    squares = sum(np.where(used, row - mean, 0) ** 2 for row, used in zip(margins, chosen, strict=True))
    freedom = (count - 1).clip(min=0)
    if not freedom.any():
        return Moments(mean, np.ones(len(mean)), count)
    pooled = smoothed(mean, squares / freedom.clip(min=1), freedom)
    variance = (squares + VARIANCE_PRIOR * pooled) / (freedom + VARIANCE_PRIOR)
    return Moments(mean, np.maximum(variance, max(1e-3 * variance.mean(), 1e-14)), count)


def smoothed(key: Floats, values: Floats, weights: Floats) -> Floats:
    """For each record, the weighted mean of `values` over records with a like `key`. Equal keys get equal means."""
    used = weights > 0
    bins = int(np.clip(used.sum() // LEAST_BIN, 1, MOST_BINS))
    own = np.searchsorted(np.unique(np.quantile(key[used], np.arange(1, bins) / bins)), key)
    totals = np.bincount(own, weights)
    filled = totals > 0
    centres, means = (np.bincount(own, weights * column)[filled] / totals[filled] for column in (key, values))
    return np.interp(key, centres, means)
