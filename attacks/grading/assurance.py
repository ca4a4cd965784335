"""The tests behind `pass` that the planner can also apply before anything runs."""

from collections.abc import Iterator, Sequence
from typing import get_args

from attacks.catalogue import Attack
from attacks.grading.roc import Roc
from seepage.schemas.base import Access
from seepage.schemas.policies import Limits, Policy
from seepage.schemas.reports import Reason

GROWTH = (1.5, 2, 3, 5, 10, 20, 50, 100, 1000)


def within_access(needed: Access, granted: Access) -> bool:
    return get_args(Access).index(needed) <= get_args(Access).index(granted)


def counts_under(policy: Policy, needed: Access) -> bool:
    return policy.access is None or within_access(needed, policy.access)


def unmet_requirements(counted: Sequence[Attack], policy: Policy) -> Iterator[Reason]:
    names = {attack.name for attack in counted}
    if not counted:
        remedy = "Run an attack within the access that the policy names."
        yield Reason(code="required", message="No attack counts under the policy.", remedy=remedy)
    if not any(attack.calibrated for attack in counted):
        yield Reason(
            code="calibrated-attack",
            message="No calibrated attack ran, and the others miss most leaks at low false-positive rates.",
            remedy="Run `quantile`. It needs true labels, the records' features and the model's scores.",
        )
    for name in policy.required_attacks:
        if name not in names:
            yield Reason(code="required", message=f"The policy requires {name}, which did not run.", attack=name)


def doubts(roc: Roc, limits: Limits, subject: str) -> list[Reason]:
    """Why the upper bounds of `subject`, such as "loss overall", do not rule a leak out."""
    found = []
    auc, tpr = roc.auc(), roc.tpr_at(0.01)
    if auc.high > limits.auc:
        message = f"The AUC of {subject} could be as high as {auc.high:.3f}, against a limit of {limits.auc:g}."
        found.append(Reason(code="unresolved", message=message, remedy=_records_needed(roc, limits)))
    if not roc.resolves(0.01) or tpr.high > limits.tpr_at_1pct_fpr:
        message = (
            f"The TPR at 1% FPR of {subject} could be as high as {tpr.high:.3f}, "
            f"against a limit of {limits.tpr_at_1pct_fpr:g}."
            if roc.resolves(0.01)
            else f"There are too few non-members to measure the TPR at 1% FPR of {subject}."
        )
        # Only a shortage of records can be waived, not a measured rate that is itself over the limit.
        over = roc.resolves(0.01) and tpr.value > limits.tpr_at_1pct_fpr
        code = "unresolved" if over else "tpr-resolution"
        found.append(Reason(code=code, message=message, remedy=_records_needed(roc, limits)))
    return found


def _records_needed(roc: Roc, limits: Limits) -> str:
    for factor in GROWTH:
        larger = roc.scaled(factor)
        tight = larger.auc().high <= limits.auc and larger.tpr_at(0.01).high <= limits.tpr_at_1pct_fpr
        if tight and larger.resolves(0.01):
            return (
                f"If the figures hold, about {larger.sizes.members:,.0f} independent training records and "
                f"{larger.sizes.non_members:,.0f} non-members would settle it."
            )
    return "The estimate is at or over the limit, so more records would probably show a leak."
