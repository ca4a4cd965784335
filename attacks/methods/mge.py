"""MGE: guide sampling toward images that a membership attack accepts. `attacks.diffusion.guidance` has the steps."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from attacks.catalogue import attack
from attacks.diffusion.options import ExtractionOptions, usual_sigma
from attacks.situation import Situation

if TYPE_CHECKING:
    from torch import Tensor

    from attacks.diffusion.sampling import Drawing

ERROR_CALLS = {"pia": 2, "denoising-loss": 1, "secmi": 11}
PAPER: dict[str, Any] = {
    "steps": 100,
    "relative": False,
    "by_noise": False,
    "view_strength": 1,
    "branches": 4,
    "guide_from": 0.64,
    "guide_until": 0.2,
    "guide_every": 0.04,
    "strength": 70,
    "temperature": 15,
}
PRESETS: dict[str, dict[str, Any]] = {
    "calibrated": {},
    "paper": PAPER,
    "paper-edm": PAPER | {"steps": 25, "strength": 20},
    "paper-sd": PAPER | {"steps": 25, "temperature": 10, "guide_from": 0.48},
}


class MgeOptions(ExtractionOptions):
    usual_candidates = 64

    preset: Literal["calibrated", "paper", "paper-edm", "paper-sd"] = "calibrated"
    """It changes the defaults below. A pilot run finds what is still open."""
    steps: int = Field(25, ge=2, le=1000)
    score: Literal["pia", "denoising-loss", "secmi"] = "pia"
    sigma: PositiveFloat | None = None
    """The noise level of `pia` and `denoising-loss`."""
    relative: bool = True
    """Whether R is the log-ratio to the transposed image's, so that a smooth image gains nothing."""
    threshold: float | None = None
    """The paper's tau."""
    temperature: PositiveFloat | None = None
    """The paper's phi."""
    strength: NonNegativeFloat | None = None
    """The paper's s."""
    push: PositiveFloat = 1
    """The pilot sets the strength at which a guided step moves the clean estimate by this much a pixel."""
    views: int = Field(4, ge=0, le=4)
    """Of colour, scale, translation and cutout, in this order."""
    view_strength: float = Field(0.1, gt=0, le=2)
    guide_from: float = Field(0.48, ge=0, le=1)
    """Positions run from 1, which is pure noise, to 0."""
    by_noise: bool = True
    """Whether a position is that of the same noise level on DDPM's linear schedule, or else the share of steps left."""
    guide_until: float = Field(0.16, ge=0, le=1)
    guide_every: float = Field(0.08, gt=0, le=1)
    branches: int = Field(1, ge=1, le=64)
    branch_at: float = Field(0.5, ge=0, le=1)
    estimate: int = Field(1, ge=1, le=100)
    """The steps taken to estimate the clean image."""
    directions: int = Field(0, ge=0, le=1024)
    """Above 0, the gradient is estimated from this many random directions, with no backward pass."""
    repulsion: float = Field(0, ge=0, le=10)
    """The strength of de-duplication guidance."""

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        return PRESETS.get(str(given.get("preset", "calibrated")), {}) | given if isinstance(given, dict) else given

    def resolve(self, situation: Situation) -> Self:
        return super().resolve(situation).model_copy(update={"sigma": self.sigma or usual_sigma(situation)})

    @property
    def calls(self) -> float:
        errors = ERROR_CALLS[self.score] * max(self.views, 1) * (1 + self.relative)
        guided = min(1 / self.guide_every, self.steps) * max(self.guide_from - self.guide_until, 0) + 1
        shared = self.branch_at + (1 - self.branch_at) / self.branches
        return shared * (self.steps + guided * (errors + self.estimate) * 2 * max(self.directions, 1))

    @property
    def siblings(self) -> int:
        return self.branches

    @property
    def uncalibrated(self) -> list[str]:
        return [name for name in ("threshold", "temperature", "strength") if getattr(self, name) is None]

    def pilot(self, drawing: "Drawing") -> list[float]:
        from attacks.diffusion.guidance import Guide

        found = Guide(drawing, self).calibrate()
        return [found[name] for name in self.uncalibrated]


@attack(
    "mge",
    paper="Mei et al., MGE: A Membership Guided Data Extraction Attack against Diffusion Models",
    access="weights",
    needs=("denoiser",),
)
def mge(drawing: "Drawing", options: MgeOptions) -> "Tensor":
    """Steer sampling along the gradient of a membership score."""
    from attacks.diffusion.guidance import Guide

    return Guide(drawing, options).sample()
