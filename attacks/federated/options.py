"""The options that both federated attacks share."""

from typing import Literal, Self

from attacks.attribution.options import AttributionOptions
from attacks.situation import Situation
from attacks.white_box.options import NetworkOptions

View = Literal["server", "participant"]


class FederatedOptions(AttributionOptions, NetworkOptions):
    scorer: Literal["attribution", "network"] = "attribution"
    """`network` is the paper's, with the rounds stacked."""

    def resolve(self, situation: Situation) -> Self:
        return super().resolve(situation) if self.scorer == "network" else self

    @property
    def cross_fitted(self) -> bool:
        return self.scorer == "network"
