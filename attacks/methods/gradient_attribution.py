"""Trained weights are a sum of their records' gradients, so those records get the large coefficients."""

from typing import Self

from pydantic import Field

from attacks.attribution.options import ATTRIBUTION_PAPER, AttributionOptions
from attacks.catalogue import Scores, attack
from attacks.evidence import Evidence, UnavailableError
from attacks.situation import Situation

ASSUMPTION = "The attacker holds a pool of candidates with {:.0%} of `members` in it, and does not know which they are."


class GradientAttributionOptions(AttributionOptions):
    block: int = Field(2048, ge=16, le=32768)
    """The most candidates that are solved together. A whole training is never fitted exactly, so few suffice."""
    coverage: float | None = Field(None, ge=0, le=1)
    """Set by the plan: the share of `members` that is among the candidates."""

    def resolve(self, situation: Situation) -> Self:
        return self.model_copy(update={"coverage": round(situation.coverage, 4)})

    @property
    def calibrated(self) -> bool:
        """The weights are explained only if most of the records that made them are on hand."""
        return (self.coverage or 0) > 0.5


@attack("gradient-attribution", paper=ATTRIBUTION_PAPER, access="weights", needs=("true-labels",), calibrated=True)
def gradient_attribution(evidence: Evidence, options: GradientAttributionOptions) -> Scores:
    """Weights are a sum of their records' gradients. The score is the log-odds that a record's is among them."""
    from attacks.attribution.attributing import of_training

    network, base = evidence.signals.network(evidence.latest), evidence.signals.base()
    if base is not None and not network.shared_with(base):
        raise UnavailableError("The `base` model has no parameter of the same name and shape as the model's.")
    what: list[str | int] = ["attribution", options.model_dump_json(), evidence.seed]
    values = evidence.signals.remembered(what, lambda: of_training(evidence, network, base, options))
    return Scores(values, {"assumes": ASSUMPTION.format(options.coverage or 0), "from_base": base is not None})
