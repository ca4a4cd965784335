"""Regress a change in weights on the candidates' gradients, and say how surely each coefficient is not 0.

g_i      candidate i's whitened gradient, at unit length
K_ij     <g_i, g_j>          b_i = <g_i, change>          P = (K + ridge I)^-1
z_i      (P b)_i / sqrt(P_ii)

K is square in the candidates, so many are solved in blocks. Each block explains what the others leave, in a few sweeps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attacks.arrays import Floats, Ints
from attacks.attribution.parts import Part

SWEEPS = 5


@dataclass(frozen=True)
class Coefficients:
    z: Floats
    sensitivity: Floats
    """By how much z rises when the candidate's own gradient is added to the change once."""


def blocks_of(labels: Ints, draw: Ints, size: int) -> list[Ints]:
    """Gradients overlap most within a class, so blocks go by class, and then by the random `draw`."""
    order = np.lexsort((draw, labels))
    return np.array_split(order, -(-len(order) // size))


def regress(parts: Sequence[Part], blocks: Sequence[Ints], *, ridge: float) -> Coefficients:
    count, device = sum(map(len, blocks)), parts[0].change.device
    residuals = [part.change.clone() for part in parts]
    solved: dict[int, tuple[Tensor, Tensor]] = {}
    fitted = [torch.zeros(len(block), device=device) for block in blocks]
    z, sensitivity = np.empty(count), np.empty(count)
    for sweep in range(SWEEPS if len(blocks) > 1 else 1):
        for position, block in enumerate(blocks):
            own = [part.take(torch.as_tensor(block, device=device)) for part in parts]
            if sweep:
                for residual, part in zip(residuals, own, strict=True):
                    residual += part.total(fitted[position])
            else:
                gram = own[0].gram()
                for part in own[1:]:
                    gram += part.gram()
                solved[position] = _precision(gram, ridge)
            precision, lengths = solved[position]
            along = torch.stack([part.factor.along(left) for part, left in zip(own, residuals, strict=True)]).sum(0)
            coefficients, spread = precision @ (along / lengths), precision.diagonal().sqrt()
            z[block], sensitivity[block] = (coefficients / spread).cpu().numpy(), (lengths / spread).cpu().numpy()
            fitted[position] = coefficients / lengths
            if len(blocks) > 1:
                for residual, part in zip(residuals, own, strict=True):
                    residual -= part.total(fitted[position])
    return Coefficients(z, sensitivity)


def _precision(gram: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """P, and the gradients' lengths."""
    lengths = gram.diagonal().clamp(min=1e-24).sqrt()
    gram.div_(lengths).div_(lengths[:, None]).diagonal().fill_(1 + ridge)
    return torch.cholesky_inverse(torch.linalg.cholesky(gram)), lengths
