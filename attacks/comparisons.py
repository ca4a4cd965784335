"""Each kind of training records beside the non-members, and the controls on whether they can be compared."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from attacks.arrays import Floats, Ints, Mask
from attacks.brief import Brief
from attacks.evidence import Evidence, Signals
from attacks.grading.blind import blind_scores
from attacks.grading.epsilon import Canaries
from attacks.grading.evaluate import estimate
from attacks.grading.fit import Answers, check_fit
from attacks.grading.leaks import best_blind, is_shifted
from attacks.grading.slices import Slice, slices
from attacks.selection import Selection
from seepage.schemas.jobs import UPDATE_ROLES, SetRole
from seepage.schemas.reports import (
    BlindControl,
    FitControl,
    Reason,
)


@dataclass(frozen=True)
class Comparison:
    """One kind of training records against the non-members."""

    evidence: Evidence
    slices: list[Slice]
    blind: list[Floats]

    @cached_property
    def canaries(self) -> Ints:
        return Canaries.among(self.evidence.pool, self.evidence.seed)

    def narrowed(self, kept: Mask, classes: list[str]) -> "Comparison":
        evidence = replace(self.evidence, positions=self.evidence.positions[kept])
        parts = slices(evidence.pool, classes, by_update=False, seed=evidence.seed)
        return Comparison(evidence, parts, [scores[kept] for scores in self.blind])


def evidence_of(selection: Selection, signals: Signals, brief: Brief, role: SetRole) -> Evidence:
    positions = np.flatnonzero(selection.in_role(role) | ~selection.pool.member)
    return Evidence(selection.pool, positions, signals, len(brief.versions) - 1, brief.seed, role == "removed")


def compare(selection: Selection, signals: Signals, brief: Brief, role: SetRole) -> Comparison:
    evidence = evidence_of(selection, signals, brief, role)
    parts = slices(evidence.pool, brief.classes, by_update=role in UPDATE_ROLES, seed=brief.seed)
    return Comparison(evidence, parts, blind_scores(evidence) if brief.has_features else [])


def blind_controls(comparisons: dict[SetRole, Comparison]) -> tuple[list[BlindControl], list[Reason]]:
    controls, objections = [], []
    for role, comparison in comparisons.items():
        if not comparison.blind:
            continue
        _, roc = best_blind(comparison.blind, comparison.slices[0])
        auc, shifted = roc.auc(), is_shifted(roc)
        controls.append(BlindControl(graded=role, auc=estimate(auc), shifted=shifted))
        if shifted:
            message = (
                f"There is a shift between the {role} records and the non-members: they can be told apart "
                f"without the model (blind AUC {auc.value:.3f}). That can fake a leak or hide one."
            )
            remedy = "Draw both at random from one source, and prepare them in the same way."
            objections.append(Reason(code="shift", message=message, remedy=remedy))
    return controls, objections


def fit_controls(selection: Selection, signals: Signals, brief: Brief) -> tuple[list[FitControl], list[Reason]]:
    pool, latest = selection.pool, len(brief.versions) - 1
    if pool.label.min() < 0 or not brief.classifies:
        return [], []

    def answers(version: int, among: Mask) -> Answers:
        positions = np.flatnonzero(among)
        return signals.log_probs(version, positions)[0], pool.label[positions]

    members = selection.in_role("member")
    checks = []
    for version, name in enumerate(brief.versions):
        # A few added records say little about fit, so without `members` the non-members are the judge.
        trained = answers(version, members) if version == latest and members.any() else None
        checks.append(check_fit(name, trained, answers(version, ~pool.member)))
    return [control for control, _ in checks], [reason for _, reasons in checks for reason in reasons]
