"""The options of the attack network."""

from typing import Literal, Self, get_args

from pydantic import Field, field_validator

from attacks.gradients.options import LayerOptions
from attacks.situation import Situation

Feature = Literal["gradients", "activations", "output", "loss", "label"]
USUAL_LAYERS = 2


class NetworkOptions(LayerOptions):
    features: str = "+".join(get_args(Feature))
    """What the network is shown, joined by `+`. `output+label` is the paper's black-box attack."""
    size: Literal["small", "medium", "published"] | None = None
    """By default small on a CPU, and medium on a GPU."""
    epochs: int | None = Field(None, ge=1, le=1000)
    """By default 100 at the published size, and otherwise a fixed number of steps."""

    @field_validator("features")
    @classmethod
    def _known(cls, features: str) -> str:
        if not set(features.split("+")) <= set(get_args(Feature)):
            raise ValueError(f"Join some of {', '.join(get_args(Feature))} with +")
        return features

    def resolve(self, situation: Situation) -> Self:
        return self if self.layers or self.last else self.model_copy(update={"last": USUAL_LAYERS})
