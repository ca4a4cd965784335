"""What extraction says about the verdict. Some candidates match by chance, so every count has a control."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scipy import stats

from attacks.catalogue import Attack
from attacks.grading.assurance import too_few_candidates
from attacks.grading.leaks import REMEDY
from attacks.grading.roc import ALPHA
from seepage.schemas.policies import Policy
from seepage.schemas.reports import ExtractionResult, Matches, Reason


@dataclass(frozen=True)
class Extracted:
    attack: Attack
    result: ExtractionResult


def exact_test(members: int, others: int, records: int) -> float:
    """Fisher's one-sided p-value for the matches in two sets of `records` each."""
    return float(stats.hypergeom.sf(members - 1, 2 * records, members + others, records))


def judge_extraction(extracted: Sequence[Extracted], policy: Policy) -> Iterator[Reason]:
    """Reasons coded `leak`, and the doubts that stand in the way of `pass`."""
    for entry in extracted:
        # Each attack is tested at two distances.
        if reason := _judge(entry.attack.name, entry.result, ALPHA / 2 / (2 * len(extracted))):
            yield reason.model_copy(update={"attack": entry.attack.name})
    if extracted:
        yield from too_few_candidates(sum(entry.result.candidates for entry in extracted), policy)


def _judge(name: str, result: ExtractionResult, alpha: float) -> Reason | None:
    members, compared, control = result.members, result.compared, result.control
    if members is None:
        message = f"{name} drew {result.extracted} images many times over, which suggests copies. Nothing checks them."
        return Reason(code="unresolved", message=message, remedy="Name `members` and `non_members`.")
    found = f"{name} matches {members.matched} training images, {members.near_verbatim} of them near-verbatim"
    if compared is None or control is None:
        message = f"{found}. There is no control for matches by chance."
        return Reason(code="unresolved", message=message, remedy="Name `non_members`.")
    among = "" if compared == members else f" ({compared.matched} among a random {compared.records:,})"
    found += f"{among}, against {control.matched} among {control.records:,} non-members."
    if _beats_control(*(result.beyond_base or (members, compared, control)), alpha):
        return Reason(code="leak", message=found, remedy=REMEDY)
    if _beats_control(members, compared, control, alpha):
        message = (
            f"{found} The base model gives {result.base_matches} of them too, so it may have been trained on them."
        )
        return Reason(code="confounded", message=message, remedy="Audit the base model on these images.")
    if compared.matched > control.matched or members.close * control.records > control.close * members.records:
        remedy = "Look at them in extracted.zip, and draw more candidates."
        return Reason(code="unresolved", message=f"{found} Chance could explain that.", remedy=remedy)
    if members.near_verbatim:
        remedy = "Remove the images that are nearly the same in both sets."
        return Reason(code="confounded", message=f"{found} The control has a near-verbatim match too.", remedy=remedy)
    return None


def _beats_control(members: Matches, compared: Matches | None, control: Matches | None, alpha: float) -> bool:
    assert compared is not None and control is not None
    counts = (compared.matched, control.matched), (compared.close, control.close)
    verbatim = members.near_verbatim > 0 and control.near_verbatim == 0
    return verbatim or any(exact_test(*pair, control.records) < alpha for pair in counts)
