"""Run the planned attacks and the controls on chosen records, and judge the outcome."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from attacks.arrays import Floats, Ints, Mask
from attacks.catalogue import Attack, Options, Scores, planned
from attacks.evidence import AttackFailedError, Evidence, Signals, UnavailableError
from attacks.grading.assurance import counts_under
from attacks.grading.blind import blind_scores
from attacks.grading.claims import audit_epsilon
from attacks.grading.epsilon import Canaries
from attacks.grading.evaluate import estimate
from attacks.grading.extraction import Extracted
from attacks.grading.figures import figures_of
from attacks.grading.fit import Answers, check_fit
from attacks.grading.leaks import Graded, best_blind, is_shifted
from attacks.grading.likeness import check_likeness
from attacks.grading.slices import Slice, slices
from attacks.grading.thresholds import assign
from attacks.grading.verdict import judge
from attacks.planning import graded_role
from attacks.selection import Selection
from seepage.errors import SeepageError
from seepage.schemas.base import Access
from seepage.schemas.jobs import UPDATE_ROLES, AttackChoice, Omission, SetRole
from seepage.schemas.policies import Policy
from seepage.schemas.reports import (
    BlindControl,
    Controls,
    Findings,
    FitControl,
    MembershipResult,
    Reason,
    Summary,
)

FAMILIES: dict[Literal["outputs", "weights"], tuple[Access, Access]] = {
    "outputs": ("labels", "scores"),
    "weights": ("weights", "training"),
}


@dataclass(frozen=True)
class Brief:
    """Everything about an audit but its records and its signals."""

    attacks: Sequence[AttackChoice]
    classes: list[str]
    versions: Sequence[str] = ("the model",)
    """Names, oldest first."""
    policy: Policy | None = None
    seed: int = 0
    has_features: bool = True
    objections: Sequence[Reason] = ()
    """Doubts about the inputs that were known before the audit ran."""
    not_tested: Sequence[Omission] = ()
    by_default: bool = False
    """Whether the job named no attack, so that one that proves impossible is only left out."""
    classifies: bool = True
    extracted: Sequence[Extracted] = ()
    """What the extraction attacks found. They run apart, and are judged here."""


@dataclass(frozen=True)
class Outcome:
    findings: Findings
    scores: dict[str, Floats]
    """For each attack, one per record of the pool. NaN where it does not grade the record."""
    assigned: Ints | None = None
    """For each record of the pool, the update that an attack places it in, from 1. 0 is none, and -1 not graded."""


@dataclass(frozen=True)
class _Comparison:
    """One kind of training records against the non-members."""

    evidence: Evidence
    slices: list[Slice]
    blind: list[Floats]

    @cached_property
    def canaries(self) -> Ints:
        return Canaries.among(self.evidence.pool, self.evidence.seed)

    def narrowed(self, kept: Mask, classes: list[str]) -> "_Comparison":
        evidence = replace(self.evidence, positions=self.evidence.positions[kept])
        parts = slices(evidence.pool, classes, by_update=False, seed=evidence.seed)
        return _Comparison(evidence, parts, [scores[kept] for scores in self.blind])


def run_audit(
    selection: Selection, signals: Signals, brief: Brief, on_stage: Callable[[str], None] = lambda stage: None
) -> Outcome:
    policy = brief.policy or Policy()
    attacks = [(attack, options) for attack, options in map(planned, brief.attacks) if not attack.extracts]
    roles = {attack.name: graded_role(attack, [part.role for part in selection.sets]) for attack, _ in attacks}
    on_stage("controls")
    comparisons = {role: _compare(selection, signals, brief, role) for role in dict.fromkeys(roles.values())}
    blind, shift_objections = _blind_controls(comparisons)
    fit, fit_objections = _fit_controls(selection, signals, brief)
    objections = [*brief.objections, *shift_objections, *fit_objections]

    graded, results, columns = [], {}, {}
    not_tested, likeness, assigned = list(brief.not_tested), None, None
    for attack, options in attacks:
        on_stage(attack.name)
        comparison, started = comparisons[roles[attack.name]], time.perf_counter()
        evidence = comparison.evidence
        try:
            if options.demand.references and likeness is None:
                trained = "member" if _in_role(selection, "member").any() else roles[attack.name]
                likeness, doubts = check_likeness(_evidence(selection, signals, brief, trained), signals.references())
                objections += doubts
            scores = _score(attack, options, evidence)
        except (SeepageError, OSError):
            raise
        except Exception as error:  # One broken attack must not hide what the others find.
            not_tested.append(Omission(name=attack.name, reason=why_broken(attack, error)))
            if not (brief.by_default and isinstance(error, UnavailableError)):
                objections.append(Reason(code="attack-broke", message=not_tested[-1].reason, attack=attack.name))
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
            **figures_of(entry, scores, placed, evidence, policy),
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
    known = replace(brief, objections=objections, not_tested=not_tested)
    return Outcome(conclude(known, graded, results, controls), columns, assigned)


def conclude(
    brief: Brief, graded: Sequence[Graded], results: Mapping[str, MembershipResult], controls: Controls
) -> Findings:
    policy = brief.policy or Policy()
    judgement = judge(graded, brief.objections, policy, brief.extracted)
    reason = f"It ran, but needs more access than the policy's '{policy.access}', so it does not count."
    ran = [entry.attack for entry in graded] + [entry.attack for entry in brief.extracted]
    uncounted = [Omission(name=attack.name, reason=reason) for attack in ran if not counts_under(policy, attack.access)]
    return Findings(
        verdict=judgement.verdict,
        reasons=judgement.reasons,
        waived=judgement.waived,
        summaries=_summaries(graded, brief, policy),
        results={**results, **{entry.attack.name: entry.result for entry in brief.extracted}},
        controls=controls,
        not_tested=[*brief.not_tested, *uncounted],
        epsilon=audit_epsilon(graded, policy),
    )


def _in_role(selection: Selection, role: SetRole) -> Mask:
    return np.array([part.role == role for part in selection.sets])[selection.pool.source]


def _evidence(selection: Selection, signals: Signals, brief: Brief, role: SetRole) -> Evidence:
    positions = np.flatnonzero(_in_role(selection, role) | ~selection.pool.member)
    return Evidence(selection.pool, positions, signals, len(brief.versions) - 1, brief.seed, role == "removed")


def _compare(selection: Selection, signals: Signals, brief: Brief, role: SetRole) -> _Comparison:
    evidence = _evidence(selection, signals, brief, role)
    parts = slices(evidence.pool, brief.classes, by_update=role in UPDATE_ROLES, seed=brief.seed)
    return _Comparison(evidence, parts, blind_scores(evidence) if brief.has_features else [])


def _score(attack: Attack, options: Options, evidence: Evidence) -> Scores:
    scores = attack.run(evidence, options)
    if not np.isfinite(scores.values).all():
        raise ArithmeticError("some scores are not finite")
    return scores


def why_broken(attack: Attack, error: Exception) -> str:
    if isinstance(error, UnavailableError):
        return f"{attack.name} could not run. {error}"
    if isinstance(error, AttackFailedError):
        return f"{attack.name} failed. {error}"
    return f"{attack.name} broke: {type(error).__name__}: {error}"[:500]


def _blind_controls(comparisons: dict[SetRole, _Comparison]) -> tuple[list[BlindControl], list[Reason]]:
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


def _fit_controls(selection: Selection, signals: Signals, brief: Brief) -> tuple[list[FitControl], list[Reason]]:
    pool, latest = selection.pool, len(brief.versions) - 1
    if pool.label.min() < 0 or not brief.classifies:
        return [], []

    def answers(version: int, among: Mask) -> Answers:
        positions = np.flatnonzero(among)
        return signals.log_probs(version, positions)[0], pool.label[positions]

    members = _in_role(selection, "member")
    checks = []
    for version, name in enumerate(brief.versions):
        # A few added records say little about fit, so without `members` the non-members are the judge.
        trained = answers(version, members) if version == latest and members.any() else None
        checks.append(check_fit(name, trained, answers(version, ~pool.member)))
    return [control for control, _ in checks], [reason for _, reasons in checks for reason in reasons]


def _summaries(graded: Sequence[Graded], brief: Brief, policy: Policy) -> dict[Literal["outputs", "weights"], Summary]:
    summaries = {}
    for family, accesses in FAMILIES.items():
        scored = [entry for entry in graded if entry.attack.access in accesses]
        drawn = [entry for entry in brief.extracted if entry.attack.access in accesses]
        if scored:
            best = max(scored, key=lambda entry: (entry.rocs[0].tpr_at(0.01).low, entry.rocs[0].auc().value)).attack
        elif drawn:
            best = max(drawn, key=lambda entry: entry.result.extracted).attack
        else:
            continue
        alone = policy.model_copy(update={"access": accesses[-1], "required_attacks": []})
        verdict = judge(scored, brief.objections, alone, drawn).verdict
        summaries[family] = Summary(verdict=verdict, strongest_attack=best.name)
    return summaries
