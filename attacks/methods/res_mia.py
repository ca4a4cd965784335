"""Res-MIA: a model's confidence in a member rests on fine detail, so it decays faster as detail is eroded.

x_k   the image average-pooled over blocks of factor^k pixels, then restored to its size
y*    the class predicted for x_0
S     (f(x_0)[y*] - f(x_K)[y*]) / K
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field

from attacks.arrays import pick
from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence
from attacks.situation import Situation

if TYPE_CHECKING:
    from torch import Tensor

Upsampling = Literal["nearest", "bilinear"]


class ResMiaOptions(Options):
    steps: int | None = Field(None, ge=1, le=16)
    """The paper's K. By default, as many as take the shorter side to one pixel."""
    factor: int = Field(2, ge=2, le=64)
    """Each step shrinks both sides by this factor, rounding up."""
    upsampling: Upsampling = "nearest"
    curve_records: int = Field(500, ge=1)
    """The score needs only the last step. The steps between are run on this many records a set."""

    def resolve(self, situation: Situation) -> Self:
        assert situation.image_size is not None
        steps = 1
        while self.factor**steps < min(situation.image_size):
            steps += 1
        return self.model_copy(update={"steps": self.steps or steps})

    def extra_queries(self, records: int) -> int:
        assert self.steps is not None
        return records + (self.steps - 1) * min(records, self.curve_records)


@dataclass(frozen=True)
class Erosion:
    block: int
    upsampling: Upsampling

    def __call__(self, images: "Tensor") -> "Tensor":
        from torch.nn.functional import avg_pool2d, interpolate

        height, width = images.shape[-2:]
        block = (min(self.block, height), min(self.block, width))
        # A block that hangs over the edge averages the pixels that it has.
        pooled = avg_pool2d(images, block, ceil_mode=True)
        size = (pooled.shape[-2] * block[0], pooled.shape[-1] * block[1])
        mode = "nearest-exact" if self.upsampling == "nearest" else "bilinear"
        return interpolate(pooled, size, mode=mode)[..., :height, :width]


@attack(
    "res-mia",
    paper="Zare and Shamsinejadbabaki, Res-MIA: A Training-Free "
    "Resolution-Based Membership Inference Attack on Federated Learning Models",
    needs=("images",),
)
def res_mia(evidence: Evidence, options: ResMiaOptions) -> Scores:
    """Confidence in members decays faster as resolution falls. The score is its mean fall per step."""
    assert options.steps is not None
    pool = evidence.pool
    *between, last = (Erosion(options.factor**k, options.upsampling) for k in range(1, options.steps + 1))
    predicted = evidence.log_probs.argmax(axis=1)
    start = np.exp(pick(evidence.log_probs, predicted))
    end = np.exp(pick(evidence.viewed([last], np.arange(len(pool)))[0], predicted))

    curves = {}
    for name, side in (("members", pool.member), ("non_members", ~pool.member)):
        shown = np.sort(pool.anchors(side & pool.core, options.curve_records, evidence.seed))
        middle = [np.exp(pick(answers, predicted[shown])) for answers in evidence.viewed(between, shown)]
        curves[name] = [float(step.mean()) for step in (start[shown], *middle, end[shown])]
    return Scores((start - end) / options.steps, {"decay": curves})
