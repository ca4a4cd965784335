"""Recipes: how a model was trained, so that the service can train others like it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, PositiveFloat, PositiveInt, Tag, model_validator

from seepage.schemas.base import Request, Text

_AnyCase = BeforeValidator(lambda name: name.strip().lower().replace("_", "-") if isinstance(name, str) else name)


class Augmentation(Request):
    flip: bool = False
    """Mirror half of the images, left to right."""
    shift: int = Field(0, ge=0, le=256)
    """Move each image by up to this many pixels along each axis: a random crop after padding with zeros."""


class DpSgd(Request):
    noise_multiplier: float = Field(ge=0)
    max_grad_norm: PositiveFloat


class Training(Request):
    """One run of gradient descent on the cross-entropy. The names and their meanings are torch's."""

    optimizer: Annotated[Literal["sgd", "adam", "adamw"], _AnyCase] = "sgd"
    learning_rate: PositiveFloat
    momentum: float = Field(0, ge=0, lt=1)
    """For `sgd`."""
    nesterov: bool = False
    weight_decay: float = Field(0, ge=0)
    schedule: Annotated[Literal["constant", "cosine", "linear", "step"], _AnyCase] = "constant"
    milestones: list[PositiveInt] = Field([], max_length=100)
    """For `step`: the epochs after which the rate is multiplied by `gamma`."""
    gamma: PositiveFloat = 0.1
    warmup_epochs: float = Field(0, ge=0)
    epochs: int = Field(ge=1, le=100_000)
    batch_size: PositiveInt
    label_smoothing: float = Field(0, ge=0, lt=1)
    clip_norm: PositiveFloat | None = None
    """Of the whole batch's gradient."""
    augmentation: Augmentation = Augmentation()
    dp: DpSgd | None = None
    precision: Annotated[Literal["auto", "float32", "bfloat16"], _AnyCase] = "auto"
    """`auto` uses bfloat16 products where the device has them and the network is large enough to gain."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.schedule == "step") != bool(self.milestones):
            raise ValueError("`milestones` and the `step` schedule go together. Give both or neither.")
        if self.nesterov and not self.momentum:
            raise ValueError("`nesterov` needs a `momentum`.")
        if self.dp and self.label_smoothing:
            raise ValueError("`dp` cannot be combined with `label_smoothing`. Leave one out.")
        return self


class UpdateTraining(Training):
    strategy: Annotated[Literal["sgd-new", "sgd-full"], _AnyCase]
    """Whether an update trains on the new records alone, or on the earlier ones too."""


class FederatedAveraging(Request):
    """The recipe's epochs and schedule span all the rounds, and every client takes part in each."""

    local_epochs: PositiveInt = 1
    clients: int | None = Field(None, ge=2, le=1000)
    """How many to split the members among at random, where their `group` does not name each one's client."""


class NetworkRecipe(Training):
    records: int | None = Field(None, ge=2)
    """The size of the training set, where the job names no `members` to show it."""
    update: UpdateTraining | None = None
    """How each update continued from the version before. What it leaves out is as in the first training."""
    federation: FederatedAveraging | None = None

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(update := given.get("update"), dict)):
            return given
        inherited = {name: value for name, value in given.items() if name in Training.model_fields}
        if "schedule" in update:
            inherited.pop("milestones", None)
        return given | {"update": inherited | update}


class BoosterRecipe(Request):
    parameters: dict[Text, float | int | bool | Text] = Field(max_length=100)
    """XGBoost's or LightGBM's own training parameters, over those that the model's file shows."""


def _kind(given: Any) -> str:
    boosts = "parameters" in given if isinstance(given, dict) else isinstance(given, BoosterRecipe)
    return "BoosterRecipe" if boosts else "NetworkRecipe"


Recipe = Annotated[
    Annotated[NetworkRecipe, Tag("NetworkRecipe")] | Annotated[BoosterRecipe, Tag("BoosterRecipe")],
    Discriminator(_kind),
]
