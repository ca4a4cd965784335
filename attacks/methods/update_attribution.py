"""Gradient descent writes an update as a sum of its records' gradients, so those records get the large coefficients."""

from typing import Literal, Self

import numpy as np
from pydantic import Field

from attacks.arrays import Floats, Ints, pick, scramble
from attacks.catalogue import Demand, Options, Scores, Situation, attack
from attacks.evidence import Evidence, UnavailableError
from attacks.pool import Draw
from seepage.schemas.base import Access

ATTRIBUTION_PAPER = "Seepage's own closed form, after the idea of ImpMIA (arXiv 2510.10625)"


class UpdateAttributionOptions(Options):
    source: Literal["weights", "outputs"] | None = None
    """By default the weights, where every version has them and the policy's attacker does too."""
    earlier_records: int | None = Field(None, ge=0, le=1_000_000)
    """The most records of `members` that the attacker knows. By default 5,000, or none if updates are `sgd-new`."""
    ridge: float = Field(0.003, ge=1e-4, le=100)
    block: int = Field(4096, ge=16, le=32768)
    """The most candidates that are solved together."""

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
    from attacks.attribution import updates
    from attacks.attribution.odds import log_odds
    from attacks.attribution.regression import blocks_of, regress

    signals, positions = evidence.signals, np.r_[earlier, own]
    answers = [evidence.around(update, part) for part in (earlier, own) if len(part)]
    before, after = (np.concatenate(side) for side in zip(*answers, strict=True))
    labels = evidence.whole.label[positions]
    pull = updates.mean_pull(before, after, labels)
    networks = [signals.network(version) for version in evidence.pair(update) if options.source == "weights"]
    if networks and updates.weight_change(*networks):
        source, parts = "weights", updates.from_weights(signals, positions, labels, networks[0], networks[1], pull)
    else:
        source, parts = "outputs", updates.from_outputs(signals, positions, labels, before, after, pull)
    draw = scramble(evidence.whole.fingerprint[positions], evidence.seed, Draw.BLOCK)
    found = regress(parts, blocks_of(labels, draw, options.block), ridge=options.ridge)
    return log_odds(found, pull, np.arange(len(positions)) >= len(earlier)), source
