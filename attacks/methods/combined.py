"""Attacks see different things: attribution finds the hard records, and references or the loss the easy ones."""

from typing import Self, get_args

import numpy as np

from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence, UnavailableError
from attacks.situation import Situation
from seepage.schemas.base import Access, within_access

FOLDS = 5


class CombinedOptions(Options):
    most_access: Access | None = None
    """It leaves out the attacks that need more. By default those that do not count under the policy."""

    def resolve(self, situation: Situation) -> Self:
        allowed = [access for access in situation.combinable if within_access(access, self.most_access)]
        return self.model_copy(update={"most_access": max(allowed, key=get_args(Access).index, default="labels")})

    @property
    def access(self) -> Access | None:
        return self.most_access


@attack("combined", paper="Seepage's own", access="labels", needs=("other-attacks",), cross_fitted=True)
def combined(evidence: Evidence, options: CombinedOptions) -> Scores:
    """Boosted trees learn membership from the other attacks' scores. The score is their log-odds."""
    from attacks.trees import cross_fitted_trees

    others = [entry for entry in evidence.graded if within_access(entry.attack.access, options.most_access)]
    if len(others) < 2:
        raise UnavailableError("Fewer than two other attacks scored these records.")
    if any(entry.shifted or entry.is_inverted(len(others)) for entry in others):
        raise UnavailableError("The two sets differ by more than membership, and it would learn that difference.")
    if not any(entry.beats_chance(len(others)) for entry in others):
        # Trees would only fit noise, which could stand in the way of a sound model's pass.
        return Scores(np.zeros(len(evidence.pool)), {"attacks": []})
    columns = np.column_stack([entry.scores for entry in others])
    values = cross_fitted_trees(columns, evidence.pool, evidence.seed, folds=FOLDS, bins=255)
    return Scores(values, {"attacks": [entry.attack.name for entry in others]})
