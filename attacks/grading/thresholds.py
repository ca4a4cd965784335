"""Decisions at the thresholds of Jagielski et al., and each record's place in a chain of updates.

The paper's pools are half members. Here the two sides are weighted to count equally, whatever their sizes.
"""

import numpy as np

from attacks.arrays import Floats, Ints, Mask
from attacks.grading.roc import Roc
from attacks.pool import Pool
from seepage.schemas.reports import Assignment, Threshold

# The share of a pool (Batch) or of known non-members (Rank) that is accused, for each aim.
SHARES = {"accuracy": 0.5, "precision": 0.1}
LEAST_RECALL = 0.1


def thresholds(scores: Floats, member: Mask, half: Mask, rehearsed: tuple[Floats, Mask] | None) -> list[Threshold]:
    """`half` splits the non-members: Rank takes its threshold from one part, and is graded on the other."""
    roc, side = Roc.of(scores, member), min(member.sum(), (~member).sum())
    rates = {("batch", aim): batch_rates(roc, share) for aim, share in SHARES.items()}
    if rehearsed is not None:
        shadow = Roc.of(*rehearsed)
        precision = np.where(shadow.tpr > LEAST_RECALL, shadow.tpr / (shadow.tpr + shadow.fpr).clip(min=1e-12), -1)
        for aim, merit in (("accuracy", shadow.tpr - shadow.fpr), ("precision", precision)):
            # Of equally good thresholds the laxest has the most recall. It goes midway to the next score.
            best = len(merit) - 1 - np.argmax(merit[::-1])
            accused = scores >= shadow.thresholds[best : best + 2].mean()
            rates["transfer", aim] = accused[member].mean(), accused[~member].mean()
    parts = [~member & half, ~member & ~half]
    for aim, share in SHARES.items() if all(part.any() for part in parts) else ():
        accusals = [scores > np.quantile(scores[known], 1 - share) for known in parts]
        wrongly = sum(accused[graded].sum() for accused, graded in zip(accusals, parts[::-1], strict=True))
        rates["rank", aim] = np.mean([accused[member].mean() for accused in accusals]), wrongly / (~member).sum()
    return [
        Threshold(
            rule=rule,
            aim=aim,
            accuracy=(tpr + 1 - fpr) / 2,
            precision=tpr / (tpr + fpr) if tpr + fpr else None,
            recall=tpr,
            accused=round((tpr + fpr) * side, 6),
        )
        for (rule, aim), (tpr, fpr) in rates.items()
    ]


def batch_rates(roc: Roc, share: float) -> tuple[float, float]:
    """TPR and FPR when the highest `share` of the pool is accused. A tie at the cut is settled by a coin."""
    accused = (roc.tpr + roc.fpr) / 2
    return float(np.interp(share, accused, roc.tpr)), float(np.interp(share, accused, roc.fpr))


def assign(gains: Floats, pool: Pool) -> Ints:
    """Each record's update, from 0, or -1. In turn, each update takes its own number of the best records left."""
    weights = np.where(pool.member, 1, pool.member.sum() / (~pool.member).sum())
    assigned = np.full(len(pool), -1)
    for update, column in enumerate(gains.T):
        left = np.flatnonzero(assigned < 0)
        order = left[np.lexsort((pool.fingerprint[left], -column[left]))]
        room = (pool.member & (pool.update == update)).sum()
        assigned[order[np.cumsum(weights[order]) - weights[order] / 2 < room]] = update
    return assigned


def assignment(pool: Pool, roc: Roc, assigned: Ints | None) -> Assignment:
    """An attack that does not tell the updates apart is taken to guess among them, by their sizes."""
    truth = pool.update[pool.member]
    if assigned is None:
        generic = batch_rates(roc, SHARES["accuracy"])[0]
        by_luck = ((np.bincount(truth) / len(truth)) ** 2).sum()
        return Assignment(generic_accuracy=generic, specific_accuracy=generic * by_luck)
    given = assigned[pool.member]
    size = truth.max() + 2
    cells = np.where(pool.member, pool.update, size - 1) * size + assigned % size
    counts = np.bincount(cells, minlength=size**2).reshape(size, size).tolist()
    return Assignment(generic_accuracy=(given >= 0).mean(), specific_accuracy=(given == truth).mean(), counts=counts)
