"""The options that diffusion attacks share. The API reads them, so nothing here imports torch."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat

from attacks.catalogue import Options
from attacks.situation import Situation

if TYPE_CHECKING:
    from attacks.diffusion.sampling import Drawing

MOST_CANDIDATES = 2**20
# The time after which an attack with no budget of its own stops.
USUAL_SECONDS = 1800
USUAL_GUIDANCE = 7.5
# PIA's noise levels: step 200 of DDPM, and step 500 of Stable Diffusion.
PIXEL_SIGMA, LATENT_SIGMA = 0.724, 1.62
SECMI_SIGMA = 0.342


def usual_sigma(situation: Situation) -> float:
    return LATENT_SIGMA if situation.latent else PIXEL_SIGMA


class ExtractionOptions(Options):
    usual_candidates: ClassVar[int]

    candidates: int | None = Field(None, ge=1, le=MOST_CANDIDATES)
    """How many images to draw."""
    seconds: PositiveFloat | None = None
    """Start no further batch after this long."""
    guidance: float | None = Field(None, ge=1, le=50)
    """Classifier-free, for a text-to-image model. By default 7.5."""
    precision: Literal["auto", "full", "reduced"] = "auto"
    """`auto` uses bfloat16 where the device has it and the model's estimates stay the same."""
    distance: float | None = Field(None, ge=0.7, le=2)
    """A candidate matches an image below this L. By default 0.9 up to 32 pixels a side, and 1.3 above."""

    def resolve(self, situation: Situation) -> Self:
        assert situation.image_size is not None
        return self.model_copy(
            update={
                "candidates": self.candidates or (MOST_CANDIDATES if self.seconds else self.usual_candidates),
                "seconds": self.seconds or (None if self.candidates else USUAL_SECONDS),
                "guidance": (self.guidance or USUAL_GUIDANCE) if situation.takes_prompts else 1,
                "distance": self.distance or (0.9 if max(situation.image_size) <= 32 else 1.3),
            }
        )

    @property
    def calls(self) -> float:
        """About how many denoiser calls a candidate costs."""
        raise NotImplementedError

    @property
    def siblings(self) -> int:
        """How many candidates in a row share a start, and so a prompt and a batch."""
        return 1

    @property
    def uncalibrated(self) -> list[str]:
        """The options that a pilot run must find."""
        return []

    def pilot(self, drawing: "Drawing") -> list[float]:
        """A value for each of `uncalibrated`."""
        return []
