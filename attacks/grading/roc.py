"""The tie-aware ROC curve under every figure, and bounds on what is read from it.

Each bound is one-sided: it is wrong with probability at most `alpha`.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from attacks.arrays import Floats, Hashes, Mask

ALPHA = 0.05
# Cross-fitting uses each pair of records twice, once in each direction, which can double the variance.
CROSS_FIT_INFLATION = 2


class Bounds(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Sizes:
    """How many independent records each side is worth."""

    members: float
    non_members: float

    @classmethod
    def of(cls, member: Mask, units: Hashes) -> Self:
        """Kish's effective size, which takes the records of a unit to be perfectly correlated."""
        counts = (np.unique(units[side], return_counts=True)[1] for side in (member, ~member))
        return cls(*(float(count.sum() ** 2 / (count**2).sum()) for count in counts))


def rate_bounds(rate: float, size: float, alpha: float) -> Bounds:
    """Clopper-Pearson bounds on a rate seen in `size` trials. The size need not be whole."""
    hits, misses = rate * size, (1 - rate) * size
    low = special.betaincinv(hits, misses + 1, alpha) if hits > 0 else 0.0
    high = special.betaincinv(hits + 1, misses, 1 - alpha) if misses > 0 else 1.0
    return Bounds(rate, float(low), float(high))


@lru_cache(maxsize=65536)
def _plausible_rates(rate: float, size: int, alpha: float) -> tuple[float, float]:
    """The range of rates that a sample shows at the threshold whose true rate is `rate`.

    The ends are order statistics of the sample. A negative lower end means that none is extreme enough.
    """
    reach = 12 * math.sqrt(size * rate) + 30
    counts = np.arange(max(0, int(size * rate - reach)), min(size, int(size * rate + reach)) + 1)
    cumulative = special.bdtr(counts, size, rate)
    fewest, most = counts[np.searchsorted(cumulative, [alpha, 1 - alpha]).clip(max=len(counts) - 1)]
    return (fewest - 1) / size, most / size


@dataclass(frozen=True)
class Roc:
    """A point for each distinct score, from (0, 0) to (1, 1). A record at the threshold is accused."""

    fpr: Floats
    tpr: Floats
    thresholds: Floats
    sizes: Sizes
    inflation: float = 1
    """The factor by which dependence between scores raises their variance."""

    @classmethod
    def of(cls, scores: Floats, member: Mask, sizes: Sizes | None = None, inflation: float = 1) -> Self:
        """
        >>> Roc.of(np.array([3, 2, 2, 1.0]), np.array([True, True, False, False])).tpr.tolist()
        [0.0, 0.5, 1.0, 1.0]
        """
        thresholds = np.r_[np.inf, np.unique(scores)[::-1]]
        sides = [np.sort(scores[side]) for side in (member, ~member)]
        tpr, fpr = ((len(side) - np.asarray(side.searchsorted(thresholds))) / len(side) for side in sides)
        return cls(fpr, tpr, thresholds, sizes or Sizes(*map(len, sides)), inflation)

    @classmethod
    def chance(cls, sizes: Sizes, inflation: float = 1) -> Self:
        """The curve expected of an attack that knows nothing."""
        return cls(np.array([0.0, 1]), np.array([0.0, 1]), np.array([np.inf, 0]), sizes, inflation)

    def scaled(self, factor: float) -> Self:
        """The same curve, had it been seen on `factor` times the records."""
        return replace(self, sizes=Sizes(self.sizes.members * factor, self.sizes.non_members * factor))

    @property
    def worth(self) -> tuple[float, float]:
        return self.sizes.members / self.inflation, self.sizes.non_members / self.inflation

    def placements(self) -> tuple[Floats, Floats]:
        """At each score: the share of non-members below it, and of members above it. A tie counts half."""
        return 1 - (self.fpr[1:] + self.fpr[:-1]) / 2, (self.tpr[1:] + self.tpr[:-1]) / 2

    def auc(self, alpha: float = ALPHA) -> Bounds:
        """Binomial bounds on as many trials as DeLong's variance implies.

        That variance collapses to 0 on tiny or perfectly separated samples, so the trials are capped at
        their number under no leak, 3mn / (m + n).
        """
        members, non_members = self.worth
        of_members, of_non_members = self.placements()
        member_share, non_member_share = np.diff(self.tpr), np.diff(self.fpr)
        auc = min(float((member_share * of_members).sum()), 1.0)
        variance = (member_share * (of_members - auc) ** 2).sum() / members
        variance += (non_member_share * (of_non_members - auc) ** 2).sum() / non_members
        trials = 3 * members * non_members / (members + non_members)
        if variance > 1e-18:
            trials = min(trials, auc * (1 - auc) / variance)
        return rate_bounds(auc, trials, alpha)

    def resolves(self, fpr: float) -> bool:
        return self.sizes.non_members * fpr >= 1 - 1e-9

    def last_within(self, fpr: float) -> int:
        """The index of the last point whose FPR is at most `fpr`."""
        return max(int(np.searchsorted(self.fpr, fpr + 1e-12, side="right")) - 1, 0)

    def tpr_at(self, fpr: float, alpha: float = ALPHA) -> Bounds:
        """The best TPR at an FPR of at most `fpr`.

        Half of `alpha` bounds the threshold, and half the rate at that threshold. The upper bound follows the
        curve through a tie, as an attacker who breaks ties by coin can.
        """
        strict, lax = _plausible_rates(fpr, max(int(self.worth[1]), 1), alpha / 2)
        at_least = self.tpr[self.last_within(strict)] if strict >= 0 else 0.0
        corner = self.last_within(lax)
        at_most = np.interp(lax, self.fpr[corner : corner + 2], self.tpr[corner : corner + 2])
        value = float(self.tpr[self.last_within(fpr)])
        low = rate_bounds(float(at_least), self.worth[0], alpha / 2).low
        return Bounds(value, low, max(rate_bounds(float(at_most), self.worth[0], alpha / 2).high, value))

    def fpr_at(self, tpr: float, alpha: float = ALPHA) -> Bounds:
        """The least FPR at a TPR of at least `tpr`: `tpr_at` with the two sides swapped."""
        swapped = Sizes(self.sizes.non_members, self.sizes.members)
        mirror = replace(self, fpr=1 - self.tpr[::-1], tpr=1 - self.fpr[::-1], sizes=swapped)
        cleared = mirror.tpr_at(1 - tpr, alpha)
        return Bounds(1 - cleared.value, 1 - cleared.high, 1 - cleared.low)
