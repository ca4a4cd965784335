"""The tests behind `pass` that the planner can also apply before anything runs."""

from collections.abc import Iterator, Mapping, Sequence

from attacks.catalogue import Attack
from attacks.grading.roc import Roc
from seepage.schemas.base import Access, within_access
from seepage.schemas.policies import Limits, Policy
from seepage.schemas.reports import Reason

GROWTH = (1.5, 2, 3, 5, 10, 20, 50, 100, 1000)


def counts_under(policy: Policy, needed: Access) -> bool:
    return within_access(needed, policy.access)


def unmet_requirements(counted: Sequence[Attack], policy: Policy) -> Iterator[Reason]:
    names = {attack.name for attack in counted}
    if not counted:
        remedy = "Run an attack within the access that the policy names."
        yield Reason(code="required", message="No attack counts under the policy.", remedy=remedy)
    if any(attack.for_diffusion for attack in counted):
        kinds = {attack.extracts for attack in counted}
        if True not in kinds:
            yield Reason(code="required", message="No extraction attack ran.", remedy="Run `settle`.")
        if False not in kinds and counts_under(policy, "weights"):
            remedy = "Run `pia`. It needs `members` and `non_members`."
            yield Reason(code="required", message="No membership attack ran.", remedy=remedy)
    elif not any(attack.calibrated for attack in counted):
        yield Reason(
            code="calibrated-attack",
            message="No calibrated attack ran, and the others miss most leaks at low false-positive rates.",
            remedy="Run `quantile`, `lira` or `rmia`. They need true labels and the model's scores.",
        )
    for name in policy.required_attacks:
        if name not in names:
            yield Reason(code="required", message=f"The policy requires {name}, which did not run.", attack=name)


def too_few_candidates(candidates: int, policy: Policy) -> Iterator[Reason]:
    if candidates < policy.min_candidates:
        message = f"Extraction has {candidates:,} candidates, and the policy asks for {policy.min_candidates:,}."
        yield Reason(code="required", message=message, remedy="Raise `candidates`, or `seconds`.")


def doubts(rocs: Mapping[str, Roc], limits: Limits, place: str) -> list[Reason]:
    """Why some attacks' upper bounds on the same records do not rule a leak out. `rocs` is by attack name."""
    found = [(name, *doubt) for name, roc in rocs.items() for doubt in _doubts(roc, limits, f"{name} {place}")]
    remedy = _records_needed(list(rocs.values()), limits) if found else ""
    return [Reason(code=code, message=message, remedy=remedy, attack=name) for name, code, message in found]


def _doubts(roc: Roc, limits: Limits, subject: str) -> Iterator[tuple[str, str]]:
    auc, tpr, limit = roc.auc(), roc.tpr_at(0.01), limits.tpr_at_1pct_fpr
    if auc.high > limits.auc:
        yield "unresolved", f"The AUC of {subject} could be {auc.high:.3f}, against a limit of {limits.auc:g}."
    if not roc.resolves(0.01):
        yield "tpr-resolution", f"There are too few non-members to measure the TPR at 1% FPR of {subject}."
    elif tpr.high > limit:
        # Only a shortage of records can be waived, not a measured rate that is itself over the limit.
        code = "unresolved" if tpr.value > limit else "tpr-resolution"
        yield code, f"The TPR at 1% FPR of {subject} could be {tpr.high:.3f}, against a limit of {limit:g}."


def _records_needed(rocs: Sequence[Roc], limits: Limits) -> str:
    for factor in GROWTH:
        if not any(any(_doubts(roc.scaled(factor), limits, "")) for roc in rocs):
            sizes = rocs[0].scaled(factor).sizes
            return (
                f"If the figures hold, about {sizes.members:,.0f} independent training records and "
                f"{sizes.non_members:,.0f} non-members would settle it."
            )
    return "An estimate is at or over its limit, so more records would probably show a leak."
