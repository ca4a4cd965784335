"""Choose the metric in which to regress.

Whatever the regression cannot explain (records that are not candidates, and the drift of gradients during training)
is itself a sum of gradients, so it is largest along the directions that most records share. Whitening each side of a
layer by its covariance makes that noise even, as generalised least squares asks.
"""

import torch
from torch import Tensor

from attacks.products import inner, narrowed, projection

# A wider side is projected at random first, since finding its axes costs the cube of its width.
MOST_WIDTH = 2048
DAMPINGS = torch.logspace(-3, 1, 13)
# The signals at a layer's output vary more during training than its inputs, so they are whitened only gently.
SIGNAL_DAMPING = 1.0


class Covariance:
    """Of one side of a layer, about 0."""

    def __init__(self, width: int, device: torch.device) -> None:
        self._width, self._sums = width, torch.zeros((min(width, MOST_WIDTH),) * 2, device=device)

    def add(self, rows: Tensor) -> "Covariance":
        """`rows` are (..., width)."""
        columns = narrowed(rows.reshape(-1, self._width), MOST_WIDTH).T.contiguous()
        self._sums += inner(columns, columns)
        return self

    def whitener(self, change: Tensor, start: Tensor | None, least_damping: float = 0) -> Tensor:
        """(axes, width): the axes from the least varied to the most, each divided by sqrt(variance + damping).

        The damping is the likeliest, if each row of `change` (any, width) is normal with that variance after some
        multiple of `start` is taken away.
        """
        # In float32 the decomposition can fail to converge on the many zeros of dead units.
        variances, axes = torch.linalg.eigh(self._sums.double() / self._sums.diagonal().mean().clamp(min=1e-30))
        axes = axes.T.float()
        if self._width > MOST_WIDTH:
            axes = axes @ projection(self._width, MOST_WIDTH, axes.device)
        scales = 1 / (variances.clamp(min=0) + DAMPINGS.to(axes.device).clamp(min=least_damping)[:, None])
        moved = inner(change, axes).double()
        energy = scales @ moved.square().sum(0)
        if start is not None:
            began = inner(start, axes).double()
            energy -= (scales @ (moved * began).sum(0)).square() / (scales @ began.square().sum(0)).clamp(min=1e-300)
        best = (len(axes) * energy.clamp(min=1e-300).log() - scales.log().sum(1)).argmin()
        return (axes * scales[best, :, None].sqrt().float()).contiguous()
