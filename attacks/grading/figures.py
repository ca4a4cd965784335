"""Everything that a report says about one attack's scores."""

from typing import Any

from attacks.arrays import Ints
from attacks.catalogue import Scores
from attacks.evidence import Evidence
from attacks.grading.evaluate import evaluate, limited_figures
from attacks.grading.leaks import Graded
from attacks.grading.roc import ALPHA
from attacks.grading.thresholds import assignment, thresholds
from seepage.schemas.policies import Policy
from seepage.schemas.reports import EpsilonBounds, SliceFigures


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
    return figures | {"access": entry.attack.access, "breakdown": breakdown, "details": scores.details}
