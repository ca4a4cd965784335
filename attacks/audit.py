"""Run the planned attacks and the controls on chosen records, and judge the outcome."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from attacks.arrays import Floats, Ints
from attacks.brief import Brief
from attacks.catalogue import Attack, Options, Scores, planned
from attacks.comparisons import blind_controls, compare, evidence_of, fit_controls
from attacks.concluding import conclude
from attacks.evidence import Evidence, Signals
from attacks.grading.epsilon import Canaries
from attacks.grading.figures import figures_of
from attacks.grading.leaks import Graded
from attacks.grading.likeness import check_likeness
from attacks.grading.thresholds import assign
from attacks.planning import graded_role
from attacks.selection import Selection
from seepage.schemas.reports import (
    Controls,
    Findings,
    MembershipResult,
)


@dataclass(frozen=True)
class Outcome:
    findings: Findings
    scores: dict[str, Floats]
    """For each attack, one per record of the pool. NaN where it does not grade the record."""
    assigned: Ints | None = None
    """For each record of the pool, the update that an attack places it in, from 1. 0 is none, and -1 not graded."""


def run_audit(
    selection: Selection, signals: Signals, brief: Brief, on_stage: Callable[[str], None] = lambda stage: None
) -> Outcome:
    attacks = [(attack, options) for attack, options in map(planned, brief.attacks) if not attack.extracts]
    roles = {attack.name: graded_role(attack, [part.role for part in selection.sets]) for attack, _ in attacks}
    on_stage("controls")
    comparisons = {role: compare(selection, signals, brief, role) for role in dict.fromkeys(roles.values())}
    blind, shift_objections = blind_controls(comparisons)
    fit, fit_objections = fit_controls(selection, signals, brief)
    brief = brief.doubting([*shift_objections, *fit_objections])

    graded, results, columns, likeness, assigned = list[Graded](), {}, {}, None, None
    for attack, options in attacks:
        on_stage(attack.name)
        comparison, started = comparisons[roles[attack.name]], time.perf_counter()
        evidence = comparison.evidence
        if "other-attacks" in attack.needs:
            evidence = replace(evidence, graded=[entry for entry in graded if entry.slices is comparison.slices])
        try:
            if options.demand.references and likeness is None:
                trained = "member" if selection.in_role("member").any() else roles[attack.name]
                likeness, doubts = check_likeness(evidence_of(selection, signals, brief, trained), signals.references())
                brief = brief.doubting(doubts)
            scores = _score(attack, options, evidence)
        except Exception as error:
            brief = brief.without(attack, error)
            continue
        if scores.graded is not None:
            comparison = comparison.narrowed(scores.graded, brief.classes)
            evidence, scores = comparison.evidence, replace(scores, values=scores.values[scores.graded])
        # Neither bound on epsilon allows for scores that learn from other records' membership.
        canaries = None if attack.cross_fitted else Canaries.of(scores.values, comparison.canaries)
        entry = Graded(attack, scores.values, comparison.slices, comparison.blind, canaries)
        graded.append(entry)
        placed = None if scores.by_update is None else assign(scores.by_update, evidence.pool)
        results[attack.name] = MembershipResult(
            **figures_of(entry, scores, placed, evidence, brief.policy),
            graded=roles[attack.name],
            options=options.model_dump(mode="json", exclude_none=True),
            seconds=round(time.perf_counter() - started, 3),
        )
        columns[attack.name] = np.full(len(selection.pool), np.nan)
        columns[attack.name][evidence.positions] = scores.values
        if placed is not None:
            assigned = np.full(len(selection.pool), -1)
            assigned[evidence.positions] = placed + 1

    controls = Controls(blind=blind, fit=fit, left_out=selection.left_out, references=likeness)
    return Outcome(conclude(brief, graded, results, controls), columns, assigned)


def _score(attack: Attack, options: Options, evidence: Evidence) -> Scores:
    scores = attack.run(evidence, options)
    if not np.isfinite(scores.values).all():
        raise ArithmeticError("some scores are not finite")
    return scores
