"""Everything that a report says about one attack's scores."""

from typing import Any

import numpy as np

from attacks.arrays import Floats, Ints, Mask
from attacks.catalogue import Scores
from attacks.evidence import Evidence
from attacks.grading.evaluate import evaluate, limited_figures
from attacks.grading.leaks import Graded
from attacks.grading.roc import ALPHA
from attacks.grading.thresholds import assignment, thresholds
from attacks.pool import Pool
from seepage.schemas.policies import Policy
from seepage.schemas.reports import Distribution, EpsilonBounds, Exposed, SliceFigures

BINS, TAIL = 30, 0.005
MOST_EXPOSED = 10


def figures_of(
    entry: Graded, scores: Scores, placed: Ints | None, evidence: Evidence, policy: Policy
) -> dict[str, Any]:
    """The fields of a `MembershipResult` that follow from the scores. `placed` is each record's assigned update."""
    everyone, canaries = entry.slices[0].index, entry.canaries
    core, values = evidence.pool.take(everyone), scores.values[everyone]
    half = core.halves(evidence.seed)
    figures = dict(evaluate(entry.rocs[0], values, core.member, core.unit, half))
    if core.update[core.member].min() >= 0:
        figures["thresholds"] = thresholds(values, core.member, half, scores.rehearsed)
    if scores.over_chain:
        figures["assignment"] = assignment(core, entry.rocs[0], None if placed is None else placed[everyone])
    if canaries is not None:
        bounds = {"from_precision": canaries.from_precision(), "one_run": canaries.one_run(policy.delta, ALPHA)}
        figures["epsilon"] = EpsilonBounds(**bounds)
    breakdown = [
        SliceFigures(by=part.by, name=part.name, **limited_figures(roc, part.member))
        for part, roc in zip(entry.slices, entry.rocs, strict=True)
        if part.by is not None
    ]
    figures |= {"distribution": _distribution(values, core.member), "exposed": _most_exposed(values, core)}
    return figures | {"access": entry.attack.access, "breakdown": breakdown, "details": scores.details}


def _distribution(scores: Floats, member: Mask) -> Distribution:
    lowest, highest = np.quantile(scores, [TAIL, 1 - TAIL]).tolist()
    bins = ((scores - lowest) / ((highest - lowest) or 1) * BINS).clip(0, BINS - 1).astype(int)
    members, others = (np.bincount(bins[side], minlength=BINS).tolist() for side in (member, ~member))
    return Distribution(lowest=lowest, highest=highest, members=members, non_members=others)


def _most_exposed(scores: Floats, pool: Pool) -> list[Exposed]:
    members, others = np.flatnonzero(pool.member), scores[~pool.member]
    high = members[scores[members] >= np.sort(scores[members])[-MOST_EXPOSED:][0]]
    return [
        Exposed(
            row=pool.row[at],
            update=int(pool.update[at]) + 1 or None,
            score=scores[at],
            fpr=(others >= scores[at]).mean(),
        )
        for at in high[np.lexsort((pool.fingerprint[high], -scores[high]))[:MOST_EXPOSED]]
    ]
