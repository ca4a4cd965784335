"""From graded attacks to an audit's findings."""

from collections.abc import Mapping, Sequence
from typing import Literal

from attacks.brief import Brief
from attacks.grading.assurance import counts_under
from attacks.grading.claims import audit_epsilon
from attacks.grading.leaks import Graded
from attacks.grading.verdict import judge
from seepage.schemas.base import Access
from seepage.schemas.jobs import Omission
from seepage.schemas.policies import Policy
from seepage.schemas.reports import (
    Controls,
    Findings,
    MembershipResult,
    Summary,
)

FAMILIES: dict[Literal["outputs", "weights"], tuple[Access, Access]] = {
    "outputs": ("labels", "scores"),
    "weights": ("weights", "training"),
}


def conclude(
    brief: Brief, graded: Sequence[Graded], results: Mapping[str, MembershipResult], controls: Controls
) -> Findings:
    policy = brief.policy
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
