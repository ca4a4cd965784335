"""Sample as any user would, and leave the rest to matching."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from attacks.catalogue import attack
from attacks.diffusion.options import ExtractionOptions

if TYPE_CHECKING:
    from torch import Tensor

    from attacks.diffusion.sampling import Drawing


class GenerateOptions(ExtractionOptions):
    usual_candidates = 256

    sampler: Literal["ddim", "ddpm"] = "ddim"
    steps: int = Field(20, ge=1, le=4000)

    @property
    def calls(self) -> float:
        return self.steps


@attack(
    "generate-filter",
    paper="Carlini et al., Extracting Training Data from Diffusion Models",
    access="labels",
    needs=("denoiser",),
)
def generate_filter(drawing: "Drawing", options: GenerateOptions) -> "Tensor":
    """Draw plain samples, and look for training images among them."""
    from attacks.diffusion.sampling import ddim, ddpm

    levels = drawing.denoiser.schedule.grid(options.steps)
    noisy = drawing.start(levels[0])
    return ddim(drawing, noisy, levels) if options.sampler == "ddim" else ddpm(drawing, noisy, levels)
