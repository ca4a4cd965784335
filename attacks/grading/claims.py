"""Test a policy's claim of differential privacy."""

from collections.abc import Sequence

from attacks.grading.assurance import counts_under
from attacks.grading.epsilon import ASSUMPTIONS
from attacks.grading.leaks import Graded, best_blind
from attacks.grading.roc import ALPHA
from seepage.schemas.policies import Policy
from seepage.schemas.reports import EpsilonAudit, Reason

# A claim of a small epsilon is refuted by a slight lead, so a far slighter shift matters than for the other limits.
SHIFT_ALPHA = 0.0025


def audit_epsilon(graded: Sequence[Graded], policy: Policy) -> EpsilonAudit | None:
    counted = [
        (entry, entry.canaries) for entry in graded if entry.canaries and counts_under(policy, entry.attack.access)
    ]
    if not counted:
        return None
    bounds = [(canaries.one_run(policy.delta, ALPHA / len(counted)), entry) for entry, canaries in counted]
    bound, entry = max(bounds, key=lambda pair: pair[0])
    shifted = bool(entry.blind) and best_blind(entry.blind, entry.slices[0])[1].auc(SHIFT_ALPHA).low > 0.5
    seen = "The blind baseline tells the two sets apart, so it does not hold here. " if shifted else ""
    return EpsilonAudit(
        lower_bound=bound,
        attack=entry.attack.name,
        delta=policy.delta,
        contradicted=shifted,
        assumptions=seen + ASSUMPTIONS,
    )


def refute_epsilon(graded: Sequence[Graded], policy: Policy) -> list[Reason]:
    """A reason coded `epsilon`, or `confounded` where a shift could explain the bound."""
    if policy.epsilon is None:
        return []
    if (found := audit_epsilon(graded, policy)) is None:
        message = "The policy claims an epsilon, and no attack ran that can test it."
        return [Reason(code="required", message=message, remedy="Run `loss` or `lira` too.")]
    if found.lower_bound <= policy.epsilon:
        return []
    message = (
        f"{found.attack} shows an epsilon of at least {found.lower_bound:.2f} at a delta of {policy.delta:g}, "
        f"against a claim of {policy.epsilon:g}."
    )
    if found.contradicted:
        code, remedy = "confounded", "Draw members and non-members at random from one source."
        message += " The two sets differ by themselves, which may explain it."
    else:
        code, remedy = "epsilon", "Check that training clips and adds noise as it should, and check the accounting."
    return [Reason(code=code, message=message, remedy=remedy, attack=found.attack)]
