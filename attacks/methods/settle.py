"""Settling: memorised images attract the denoiser, so a rough sample that is denoised over and over falls into one.

Three DDIM steps give the rough sample. Each round then adds less noise than the denoiser expects, so that the sample
climbs to a peak of the density, and moves on past the estimate D, away from a reference R that knows no member:

    x <- D + contrast * (D - R)

R is the base model's estimate, or else the model's own on the transposed image. Either shares D's pull toward smooth
images, which would otherwise win. Two last steps with no noise sharpen the result.
"""

from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, PositiveFloat

from attacks.catalogue import attack
from attacks.diffusion.options import ExtractionOptions, usual_sigma
from attacks.situation import Situation

if TYPE_CHECKING:
    from torch import Tensor

    from attacks.diffusion.sampling import Drawing

# Noise levels, as multiples of `sigma`.
DESCENT, ROUNDS, FINISH = (16, 4.8, 2.2), (1.45, 0.85), (0.68, 0.52)
# A round's noise: this much of what the last step removed, and this much fresh.
KEPT, FRESH = 0.4, 0.3


class SettleOptions(ExtractionOptions):
    usual_candidates = 1024

    rounds: int = Field(3, ge=1, le=1000)
    sigma: PositiveFloat | None = None
    """The noise level around which the rounds run. By default PIA's, and more for pixel images over 32 a side."""
    contrast: float = Field(0.7, ge=0, le=10)

    def resolve(self, situation: Situation) -> Self:
        assert situation.image_size is not None
        growth = 1 if situation.latent else max(max(situation.image_size) / 32, 1) ** 0.5
        return super().resolve(situation).model_copy(update={"sigma": self.sigma or growth * usual_sigma(situation)})

    @property
    def calls(self) -> float:
        return len(DESCENT) + self.rounds * (1 + bool(self.contrast)) + len(FINISH)


@attack("settle", paper="Seepage's own", access="weights", needs=("denoiser",))
def settle(drawing: "Drawing", options: SettleOptions) -> "Tensor":
    """Denoise a rough sample again and again, until it falls into a memorised image."""
    from attacks.diffusion.sampling import ddim

    assert options.sigma is not None
    denoiser, usual = drawing.denoiser, options.sigma
    descent, rounds, finish = (
        [denoiser.schedule.nearest(usual * share) for share in shares]
        for shares in (DESCENT, np.geomspace(*ROUNDS, options.rounds), FINISH)
    )
    noisy = ddim(drawing, drawing.start(descent[0]), descent)
    sample = drawing.clean(noisy, descent[-1])
    removed = (noisy - sample) / descent[-1]
    for sigma in rounds:
        noisy = sample + sigma * (KEPT * removed + FRESH * drawing.fresh())
        sample = drawing.clean(noisy, sigma)
        removed = (noisy - sample) / sigma
        if options.contrast:
            sample = denoiser.bounded(sample + options.contrast * (sample - drawing.innocent(noisy, sigma)))
    for sigma in finish:
        sample = drawing.clean(sample, sigma)
    return sample
