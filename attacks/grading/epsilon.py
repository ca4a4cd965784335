"""Lower bounds on the epsilon of a training, from how well an attack guesses who was in it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from attacks.arrays import Floats, Ints
from attacks.grading.roc import Roc, rate_bounds
from attacks.grading.thresholds import SHARES, batch_rates
from attacks.pool import Pool

PRECISION_ALPHA = 0.02
# The shares of the canaries guessed to be in, and to be out. They are fixed beforehand and share the error rate.
GUESSES = ((0.01, 0), (0.05, 0), (0.2, 0), (0.1, 0.1), (0.5, 0.5))
ASSUMPTIONS = (
    "The bound holds if chance alone decided which records were trained on and which were held out, and it is per "
    "record, or per subject where records have one. A low bound does not confirm a claim: real records are far easier "
    "to hide than the worst case."
)


def from_precision(correct: float, guesses: float) -> float:
    """Jagielski et al.: the log-odds of a Clopper-Pearson bound on the precision."""
    low = rate_bounds(correct / guesses, guesses, PRECISION_ALPHA).low if guesses else 0
    return math.log(low / (1 - low)) if low > 0.5 else 0.0


def one_run(correct: int, guesses: int, canaries: int, delta: float, alpha: float) -> float:
    """Steinke et al., Privacy Auditing with One (1) Training Run: the largest epsilon that the guesses reject."""
    if 2 * correct <= guesses:
        return 0.0
    # The worst shortfall is within a few deviations. Beyond, the whole tail over the distance bounds the rest.
    shortfalls = np.arange(1, min(correct, int(4 * guesses**0.5) + 10) + 1)
    counts = correct - shortfalls
    ways = special.gammaln(guesses + 1) - special.gammaln(counts + 1) - special.gammaln(guesses - counts + 1)

    def excess(epsilon: float) -> float:
        near = np.exp(ways + counts * special.log_expit(epsilon) + (guesses - counts) * special.log_expit(-epsilon))
        worst = (near.cumsum() / shortfalls).max()
        if counts[-1] > 0:
            further = np.unique(np.geomspace(shortfalls[-1], correct, 40).astype(int))
            tails = special.bdtrc(correct - further[1:] - 1, guesses, special.expit(epsilon))
            at_least = special.bdtrc(correct - 1, guesses, special.expit(epsilon))
            worst = max(worst, ((tails - at_least) / further[:-1]).max(initial=0))
        return special.bdtrc(correct - 1, guesses, special.expit(epsilon)) + 2 * canaries * delta * worst - alpha

    return 0.0 if excess(0) >= 0 else float(optimize.brentq(excess, 0, 30, xtol=1e-4))


@dataclass(frozen=True)
class Canaries:
    """One attack's scores on as many members as non-members, no two from one unit, as fair coins would give."""

    roc: Roc
    a_side: int

    @staticmethod
    def among(pool: Pool, seed: int) -> Ints:
        sides = [pool.anchors(side & pool.core, len(pool), seed) for side in (pool.member, ~pool.member)]
        return np.concatenate([side[: min(map(len, sides))] for side in sides])

    @classmethod
    def of(cls, scores: Floats, chosen: Ints) -> Self:
        return cls(Roc.of(scores[chosen], np.arange(len(chosen)) < len(chosen) // 2), len(chosen) // 2)

    def from_precision(self) -> float:
        tpr, fpr = batch_rates(self.roc, SHARES["precision"])
        return from_precision(tpr * self.a_side, (tpr + fpr) * self.a_side)

    def one_run(self, delta: float, alpha: float) -> float:
        """A guess is withheld where records tie at the cut."""
        tpr, fpr, bounds = self.roc.tpr, self.roc.fpr, []
        accused = (tpr + fpr) / 2
        for inside, outside in GUESSES:
            top = np.searchsorted(accused, inside + 1e-12, side="right") - 1
            bottom = np.searchsorted(accused, 1 - outside - 1e-12)
            correct, wrong = tpr[top] + 1 - fpr[bottom], fpr[top] + 1 - tpr[bottom]
            counts = round(correct * self.a_side), round((correct + wrong) * self.a_side), 2 * self.a_side
            bounds.append(one_run(*counts, delta, alpha / len(GUESSES)))
        return max(bounds)
