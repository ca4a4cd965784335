"""The regression's parts for one update: from both versions' weights, or from their answers alone."""

import numpy as np
import torch
from torch import Tensor

from attacks.arrays import Floats, Ints, centred_logits, margin
from attacks.attribution.sketching import Part, gradient_parts
from attacks.attribution.whitening import MOST_WIDTH
from attacks.evidence import SUMMARY_COLUMNS, Signals
from attacks.gradients.factors import Outer
from attacks.kernel import Scaler
from attacks.network import Network, margins

# The share of the inputs' largest singular value below which rounding hides how the model responds.
LEAST_SINGULAR = 1e-5
# The error in a float32 logit, beside the logits' spread, and that of the gradients' fit, beside the change.
ROUNDING, DRIFT = 3e-7, 0.03


def mean_pull(before: Floats, after: Floats, labels: Ints) -> Floats:
    """1 - p(true class) over the update, by Simpson's rule along a straight path of the margin."""
    start, end = (torch.as_tensor(margin(log_probs, labels)) for log_probs in (before, after))
    return ((torch.sigmoid(-start) + 4 * torch.sigmoid(-(start + end) / 2) + torch.sigmoid(-end)) / 6).numpy()


def weight_change(before: Network, after: Network) -> dict[str, Tensor]:
    changes = {name: after.parameters[name] - before.parameters[name] for name in after.shared_with(before)}
    return {name: change for name, change in changes.items() if change.any()}


def from_weights(
    signals: Signals, positions: Ints, labels: Ints, before: Network, after: Network, pull: Floats
) -> list[Part]:
    """Gradients are taken halfway, which is nearest to their mean over the update."""

    def read(index: Ints) -> tuple[Tensor, Tensor]:
        return signals.inputs(positions[index]), torch.as_tensor(labels[index], device=signals.device)

    change = weight_change(before, after)
    return gradient_parts(after.halfway_from(before), change, before.parameters, read, _emphasis(pull, signals))


def from_outputs(
    signals: Signals, positions: Ints, labels: Ints, before: Floats, after: Floats, pull: Floats
) -> list[Part]:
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
    part = Part(Outer((left * singular)[:, None], pushes[:, None]).in_float32(), change, began)
    return [part.whitened(_emphasis(pull, signals), MOST_WIDTH, (error / singular / DRIFT).float())]


def _linear_inputs(signals: Signals, positions: Ints) -> Tensor:
    """A gradient is in the units that the model was given. Where those are unknown, pipelines mostly standardise."""
    if (size := signals.input_size) is not None and size <= 2 * MOST_WIDTH:
        return signals.inputs(positions).flatten(1).nan_to_num()
    features = torch.as_tensor(signals.features(positions)[:, SUMMARY_COLUMNS:], device=signals.device)
    scaler = Scaler.fit(features)
    return scaler(features) * np.sqrt(len(scaler.varying))


def _emphasis(pull: Floats, signals: Signals) -> Tensor:
    return torch.as_tensor(pull / max(pull.max(), 1e-300) + 1e-9, dtype=torch.float32, device=signals.device)
