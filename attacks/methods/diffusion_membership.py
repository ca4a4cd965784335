"""Membership in a diffusion model's training set. `attacks.diffusion.errors` has the formulas."""

from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, PositiveFloat

from attacks.catalogue import Options, Scores, attack
from attacks.diffusion.options import SECMI_SIGMA, usual_sigma
from attacks.evidence import Evidence
from attacks.situation import Need, Situation

if TYPE_CHECKING:
    from attacks.diffusion.errors import Error

NEEDS: tuple[Need, ...] = ("denoiser", "both-sets")


class LevelOptions(Options):
    sigma: PositiveFloat | None = None
    """The noise level. By default 0.72, or 1.62 for a latent model."""

    def resolve(self, situation: Situation) -> Self:
        return self.model_copy(update={"sigma": self.sigma or usual_sigma(situation)})

    def extra_queries(self, records: int) -> int:
        return records


class PiaOptions(LevelOptions):
    norm: float = Field(4, ge=1, le=16)
    normalised: bool = False
    """PIAN: scale the first estimate of the noise to that of a standard normal."""

    def extra_queries(self, records: int) -> int:
        return 2 * records


class SecMiOptions(Options):
    sigma: PositiveFloat = SECMI_SIGMA
    """The noise level of the round trip."""
    steps: int = Field(10, ge=2, le=19)

    def extra_queries(self, records: int) -> int:
        return (self.steps + 1) * records


def _scores(evidence: Evidence, error: "Error") -> Scores:
    """Minus the log of the error, less the base model's where there is one."""
    own, *base = np.log(evidence.signals.denoising(error, evidence.positions).astype(np.float64).clip(min=1e-30))
    return Scores((base[0] if base else 0) - own, {"against_base": bool(base)})


@attack(
    "denoising-loss",
    paper="Matsumoto et al., Membership Inference Attacks against Diffusion Models",
    access="weights",
    needs=NEEDS,
)
def denoising_loss(evidence: Evidence, options: LevelOptions) -> Scores:
    """Members have a lower training loss."""
    from attacks.diffusion.errors import denoising_error

    return _scores(evidence, partial(denoising_error, **options.model_dump()))


@attack(
    "pia",
    paper="Kong et al., An Efficient Membership Inference Attack for the Diffusion Model by Proximal Initialization",
    access="weights",
    needs=NEEDS,
)
def pia(evidence: Evidence, options: PiaOptions) -> Scores:
    """Add the noise that the model sees in the clean image. It finds that noise again better in a member."""
    from attacks.diffusion.errors import proximal_error

    return _scores(evidence, partial(proximal_error, **options.model_dump()))


@attack(
    "secmi",
    paper="Duan et al., Are Diffusion Models Vulnerable to Membership Inference Attacks?",
    access="weights",
    needs=NEEDS,
)
def secmi(evidence: Evidence, options: SecMiOptions) -> Scores:
    """A member drifts less over one deterministic step up in noise and back."""
    from attacks.diffusion.errors import round_trip_error

    return _scores(evidence, partial(round_trip_error, **options.model_dump()))
