"""The tests behind `fail`: lower bounds over their limits, corrected for how many were tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from attacks.arrays import Floats
from attacks.catalogue import Attack
from attacks.grading.epsilon import Canaries
from attacks.grading.evaluate import LIMITED_RATES
from attacks.grading.roc import ALPHA, CROSS_FIT_INFLATION, Bounds, Roc
from attacks.grading.slices import Slice
from seepage.schemas.policies import LIMITED, Limits
from seepage.schemas.reports import Reason

SHIFT_AUC = 0.55
# The blind baseline learns from few records, so an innocent model can see a shift a little better than it does.
LEAD_OVER_BLIND = 0.05
# An AUC is clearly under 0.5 if it is below this, and significantly so at an error rate shared by all attacks.
INVERTED_AUC = 0.49
CHANCE_ALPHA = 0.01
REMEDY = "Regularise more, stop earlier, remove duplicates or train with DP-SGD, then audit again."


@dataclass(frozen=True)
class Graded:
    """One attack's scores, beside the blind baseline's for the same records."""

    attack: Attack
    scores: Floats
    slices: Sequence[Slice]
    blind: Sequence[Floats] = ()
    canaries: Canaries | None = None

    @cached_property
    def shifted(self) -> bool:
        return bool(self.blind) and is_shifted(best_blind(self.blind, self.slices[0])[1])

    @cached_property
    def rocs(self) -> list[Roc]:
        return [part.roc(self.scores, self.attack.inflation) for part in self.slices]

    def is_inverted(self, attacks: int) -> bool:
        """Whether non-members clearly score higher, allowing for how many `attacks` are looked at."""
        auc = self.rocs[0].auc(CHANCE_ALPHA / attacks)
        return auc.value < INVERTED_AUC and auc.high < 0.5

    def beats_chance(self, attacks: int) -> bool:
        return self.rocs[0].auc(CHANCE_ALPHA / attacks).low > 0.5


def bounds(roc: Roc, metric: str, alpha: float = ALPHA) -> Bounds:
    return roc.auc(alpha) if metric == "auc" else roc.tpr_at(LIMITED_RATES[metric], alpha)


def best_blind(blind: Sequence[Floats], part: Slice) -> tuple[Floats, Roc]:
    """Picking by the graded AUC can only overstate a shift, which never helps a model to pass."""
    rocs = [(scores, part.roc(scores, CROSS_FIT_INFLATION)) for scores in blind]
    return max(rocs, key=lambda pair: pair[1].auc().value)


def is_shifted(blind: Roc) -> bool:
    return blind.auc().low > SHIFT_AUC


def find_leaks(graded: Sequence[Graded], limits: Limits) -> list[Reason]:
    """Reasons coded `leak`, and reasons coded `confounded` where a shift could explain the excess.

    The overall tests share half of the error rate, so that a thousand classes cannot blunt them.
    """
    tests = [
        (entry, part, roc, metric)
        for entry in graded
        for part, roc in zip(entry.slices, entry.rocs, strict=True)
        for metric in LIMITED
        if metric == "auc" or roc.resolves(LIMITED_RATES[metric])
    ]
    overall = sum(part.by is None for _, part, _, _ in tests)
    found = []
    for entry, part, roc, metric in tests:
        alpha = ALPHA / 2 / (overall if part.by is None else len(tests) - overall)
        value, low, _ = bounds(roc, metric, alpha)
        limit = getattr(limits, metric)
        if low <= limit:
            continue
        message = (
            f"{entry.attack.name} reaches {LIMITED[metric]} {value:.3f} {part.place}: "
            f"at least {low:.3f}, against a limit of {limit:g}."
        )
        if _explained_by_shift(entry, part, roc, alpha):
            code, remedy = "confounded", "Draw members and non-members at random from one source."
            message += " It does not beat the blind baseline, so a shift may explain it."
        else:
            code, remedy = "leak", REMEDY
        reason = Reason(code=code, message=message, remedy=remedy, attack=entry.attack.name)
        found.append((part.by is not None, -low / limit, reason))
    return [reason for *_, reason in sorted(found, key=lambda item: item[:2])]


def _explained_by_shift(entry: Graded, part: Slice, roc: Roc, alpha: float) -> bool:
    """Whether there is a shift, and DeLong's paired test leaves the attack no clear lead over the blind baseline."""
    if not entry.blind:
        return False
    blind, blind_roc = best_blind(entry.blind, part)
    if not (entry.shifted or is_shifted(blind_roc)):
        return False
    members, non_members = blind_roc.worth
    gain = _placements(roc, entry.scores[part.index], part) - _placements(blind_roc, blind[part.index], part)
    variance = gain[part.member].var() / members + gain[~part.member].var() / non_members
    return bool(gain[part.member].mean() + special.ndtri(alpha) * np.sqrt(variance) <= LEAD_OVER_BLIND)


def _placements(roc: Roc, scores: Floats, part: Slice) -> Floats:
    level = np.searchsorted(-roc.thresholds[1:], -scores)
    of_members, of_non_members = roc.placements()
    return np.where(part.member, of_members[level], of_non_members[level])
