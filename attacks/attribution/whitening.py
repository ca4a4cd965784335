"""Choose the metric in which to regress.

Whatever the regression cannot explain (records that are not candidates, and the drift of gradients during training)
is itself a sum of gradients, so it is largest along the directions that most records share. Whitening each side of a
layer by its covariance makes that noise even, as generalised least squares asks.
"""

import torch
from torch import Tensor

# Wider sides are projected at random before their covariance is taken, which costs the cube of the width.
MOST_WIDTH = 2048
DAMPINGS = torch.logspace(-3, 1, 13)


def whitener(rows: Tensor, change: Tensor, start: Tensor | None, *, keep: int, least_damping: float = 0) -> Tensor:
    """(width, at most `keep`): the leading axes of `rows` (any, width), each divided by sqrt(variance + damping).

    The damping is the likeliest, if each row of `change` (any, width) is normal with that variance after some multiple
    of `start` is taken away.
    """
    width, most = rows.shape[1], min(MOST_WIDTH, max(4 * keep, 512))
    if width > most:
        sketch = torch.randn(width, most, generator=torch.Generator().manual_seed(0)).to(rows.device)
        start = None if start is None else start @ sketch
        return sketch @ whitener(rows @ sketch, change @ sketch, start, keep=keep, least_damping=least_damping)
    # In float32 the decomposition can fail to converge on the many zeros of dead units.
    covariance = (rows.T @ rows).double()
    variances, axes = torch.linalg.eigh(covariance / covariance.diagonal().mean().clamp(min=1e-30))
    axes = axes.float()
    scales = 1 / (variances.clamp(min=0) + DAMPINGS.to(rows.device).clamp(min=least_damping)[:, None])
    moved = (change @ axes).double()
    energy = scales @ moved.square().sum(0)
    if start is not None:
        began = (start @ axes).double()
        energy -= (scales @ (moved * began).sum(0)).square() / (scales @ began.square().sum(0)).clamp(min=1e-300)
    best = (width * energy.clamp(min=1e-300).log() - scales.log().sum(1)).argmin()
    return (axes * scales[best].sqrt().float())[:, -keep:]
