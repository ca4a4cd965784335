"""The regression's one part for an update whose versions only answer."""

import numpy as np
import torch
from torch import Tensor

from attacks.arrays import Floats, Ints, centred_logits
from attacks.attribution.parts import Change, Part
from attacks.attribution.whitening import MOST_WIDTH
from attacks.evidence import SUMMARY_COLUMNS, Signals
from attacks.gradients.factors import Outer
from attacks.kernel import Scaler
from attacks.network import margins

# The share of the inputs' largest singular value below which rounding hides how the model responds.
LEAST_SINGULAR = 1e-5
# The error in a float32 logit, beside the logits' spread, and that of the gradients' fit, beside the change.
ROUNDING, DRIFT = 3e-7, 0.03


def linear_part(
    signals: Signals, positions: Ints, labels: Ints, before: Floats, after: Floats, emphasis: Tensor
) -> Part:
    """Take the model to be linear. Least squares on the change in its logits then gives the change in its weights."""
    start, end = (torch.as_tensor(centred_logits(answers), device=signals.device) for answers in (before, after))
    inputs = _linear_inputs(signals, positions).double()
    left, singular, _ = torch.linalg.svd(torch.cat([inputs, torch.ones_like(inputs[:, :1])], 1), full_matrices=False)
    rank = min(int((singular > LEAST_SINGULAR * singular[0]).sum()), MOST_WIDTH)
    left, singular = left[:, :rank], singular[:rank]
    with torch.enable_grad():
        halfway = ((start + end) / 2).requires_grad_()
        (pushes,) = torch.autograd.grad(margins(halfway, torch.as_tensor(labels, device=signals.device)).sum(), halfway)
    change, began = ((logits.T @ left / singular).float() for logits in (end - start, start))
    # Error in the answers, from rounding or from not being linear, is magnified along the inputs' weakest axes.
    unexplained = (
        (end - start - left @ (left.T @ (end - start))).square().sum() / max(len(left) - rank, 1) / end.shape[1]
    )
    error = torch.maximum(unexplained.sqrt(), ROUNDING * end.std())
    factor = Outer((left * singular)[:, None], pushes[:, None]).in_float32()
    return Part.of_dense(factor, Change(change, began), emphasis, (error / singular / DRIFT).float())


def _linear_inputs(signals: Signals, positions: Ints) -> Tensor:
    """A gradient is in the units that the model was given. Where those are unknown, pipelines mostly standardise."""
    if (size := signals.input_size) is not None and size <= 2 * MOST_WIDTH:
        return signals.corpus().read(positions).flatten(1).nan_to_num()
    features = torch.as_tensor(signals.features(positions)[:, SUMMARY_COLUMNS:], device=signals.device)
    scaler = Scaler.fit(features)
    return scaler(features) * np.sqrt(len(scaler.varying))
