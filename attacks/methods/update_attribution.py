"""Gradient descent writes an update as a sum of its records' gradients, so those records get the large coefficients."""

from typing import Literal, Self

import numpy as np
from pydantic import Field

from attacks.arrays import Floats, Ints, pick
from attacks.attribution.options import ATTRIBUTION_PAPER, AttributionOptions
from attacks.catalogue import Demand, Scores, attack
from attacks.evidence import Evidence, UnavailableError
from attacks.situation import Situation
from seepage.schemas.base import Access


class UpdateAttributionOptions(AttributionOptions):
    source: Literal["weights", "outputs"] | None = None
    """By default the weights, where every version has them and the policy's attacker does too."""
    earlier_records: int | None = Field(None, ge=0, le=1_000_000)
    """The most records of `members` that the attacker knows. By default 5,000, or none if updates are `sgd-new`."""

    def resolve(self, situation: Situation) -> Self:
        if self.source == "weights":
            situation.require("all-weights")
        usual = "weights" if "all-weights" in situation.has and situation.weights_count else "outputs"
        earlier = situation.usual_earlier_records if self.earlier_records is None else self.earlier_records
        return self.model_copy(update={"source": self.source or usual, "earlier_records": earlier})

    @property
    def access(self) -> Access:
        return "weights" if self.source == "weights" else "scores"

    @property
    def demand(self) -> Demand:
        return Demand(earlier_records=self.earlier_records or 0)


@attack("update-attribution", paper=ATTRIBUTION_PAPER, needs=("true-labels", "updates", "features"))
def update_attribution(evidence: Evidence, options: UpdateAttributionOptions) -> Scores:
    """An update is a sum of its records' gradients. The score is the log-odds that a record's is among them."""
    values, sources, known = np.zeros(len(evidence.pool)), set[str](), 0
    for update in np.unique(evidence.pool.update).tolist():
        own = evidence.pool.update == update
        earlier = _earlier(evidence, update, options.earlier_records or 0)
        values[own], source = _attribute(evidence, update, evidence.positions[own], earlier, options)
        sources, known = sources | {source}, max(known, len(earlier))
    return Scores(values, {"source": " and ".join(sorted(sources)), "earlier_records": known})


def _earlier(evidence: Evidence, update: int, most: int) -> Ints:
    """Known training records, whose gradients would otherwise be noise. The hardest add the most."""
    whole = evidence.whole
    known = whole.distinct()
    known = known[whole.member[known] & (whole.update[known] < (0 if evidence.removal else update))]
    if not (most and len(known)):
        return known[:0]
    try:
        if len(known) > most:
            fit = pick(evidence.signals.log_probs(evidence.latest, known)[0], whole.label[known])
            known = np.sort(known[np.lexsort((whole.fingerprint[known], fit))[:most]])
        evidence.around(update, known)
    except UnavailableError:
        return known[:0]
    return known


def _attribute(
    evidence: Evidence, update: int, own: Ints, earlier: Ints, options: UpdateAttributionOptions
) -> tuple[Floats, str]:
    from attacks.attribution.attributing import of_update
    from attacks.attribution.changes import moved

    positions, networks = np.r_[earlier, own], None
    answers = [evidence.around(update, part) for part in (earlier, own) if len(part)]
    before, after = (np.concatenate(side) for side in zip(*answers, strict=True))
    if options.source == "weights":
        old, new = map(evidence.signals.network, evidence.pair(update))
        # Versions of different networks can only be compared by their answers.
        networks = (old, new) if moved(old, new) else None
    scored = np.arange(len(positions)) >= len(earlier)
    values = of_update(evidence, positions, scored, (before, after), networks, options)
    return values, "weights" if networks else "outputs"
