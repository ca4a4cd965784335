"""The verdict: `fail` on proof of a leak, `pass` on proof of none, and otherwise `inconclusive`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attacks.grading.assurance import counts_under, doubts, unmet_requirements
from attacks.grading.claims import refute_epsilon
from attacks.grading.extraction import Extracted, judge_extraction
from attacks.grading.leaks import Graded, find_leaks
from attacks.grading.roc import Roc
from attacks.grading.slices import Slice
from seepage.schemas.base import Verdict
from seepage.schemas.policies import Policy
from seepage.schemas.reports import Reason

MOST_REASONS = 25


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: list[Reason]
    waived: list[Reason]


def judge(
    graded: Sequence[Graded], objections: Sequence[Reason], policy: Policy, extracted: Sequence[Extracted] = ()
) -> Judgement:
    """Apply a policy to the attacks that ran. `objections` come from the controls and from broken attacks."""
    counted = [entry for entry in graded if counts_under(policy, entry.attack.access)]
    drawn = [entry for entry in extracted if counts_under(policy, entry.attack.access)]
    excesses = [*judge_extraction(drawn, policy), *refute_epsilon(counted, policy), *find_leaks(counted, policy.limits)]
    if leaks := [reason for reason in excesses if reason.code in ("leak", "epsilon")]:
        return Judgement("fail", [*leaks[:MOST_REASONS], *objections], [])

    waivers: dict[str, str] = {str(code): why for code, why in policy.waivers.items()}
    unmet = unmet_requirements([entry.attack for entry in counted] + [entry.attack for entry in drawn], policy)
    against = [*objections, *excesses, *unmet, *_missing(counted, policy), *_unproven(counted, policy)]
    standing = [reason for reason in against if reason.code not in waivers]
    waived = [
        reason.model_copy(update={"remedy": waivers[reason.code]}) for reason in against if reason.code in waivers
    ]
    if standing:
        return Judgement("inconclusive", standing[:MOST_REASONS], waived)
    message = "No attack that ran can exceed the limits on these records, at 95% confidence."
    if waived:
        message = "No leak over the limits was found, and the policy waives the requirements that were not met."
    return Judgement("pass", [Reason(code="within-limits", message=message)], waived)


def _missing(counted: Sequence[Graded], policy: Policy) -> Iterator[Reason]:
    graded_classes = {part.name for entry in counted for part in entry.slices if part.by == "class"}
    for name in policy.required_classes:
        if name not in graded_classes:
            message = f"The policy requires class '{name}', which lacks training records or non-members."
            yield Reason(code="required", message=message, remedy="Add records of that class on both sides.")


def _unproven(counted: Sequence[Graded], policy: Policy) -> Iterator[Reason]:
    bounded: dict[Slice, dict[str, Roc]] = defaultdict(dict)
    for entry in counted:
        name = entry.attack.name
        if entry.is_inverted(len(counted)):
            auc = entry.rocs[0].auc()
            yield Reason(
                code="inverted-auc",
                message=f"{name} has an AUC of {auc.value:.3f}: non-members look more like members than members do.",
                remedy="Check that the two sets are not swapped, and that the non-members are not easier.",
                attack=name,
            )
        for part, roc in zip(entry.slices, entry.rocs, strict=True):
            if part.by is None or (part.by == "class" and part.name in policy.required_classes):
                bounded[part][name] = roc
    for part, rocs in bounded.items():
        yield from doubts(rocs, policy.limits, part.place)
