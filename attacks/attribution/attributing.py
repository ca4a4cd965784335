"""Attribute a training, an update or a federated round: choose the change and where to take gradients, then regress."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import special
from torch import Tensor

from attacks.arrays import Floats, Ints, Mask, margin, scramble
from attacks.attribution.changes import telling_change
from attacks.attribution.odds import log_odds
from attacks.attribution.options import AttributionOptions
from attacks.attribution.outputs import linear_part
from attacks.attribution.parts import Part
from attacks.attribution.regression import Coefficients, blocks_of, regress
from attacks.attribution.sketching import gradient_parts
from attacks.evidence import Evidence
from attacks.network import Network
from attacks.pool import Draw

# A record that a trained model gets wrong pulls no harder on its weights than one that it barely fits.
MOST_FINAL_PULL = 0.1


def of_training(evidence: Evidence, network: Network, base: Network | None, options: AttributionOptions) -> Floats:
    """The change is the weights themselves, or their distance from the base where they have one."""
    zero = network.holding({name: torch.zeros_like(weight) for name, weight in network.parameters.items()})
    origin = zero if base is None else zero.holding(base.parameters)
    if not (change := telling_change(origin, network, evidence.signals.corpus(), options)):
        return np.zeros(len(evidence.pool))
    margins = margin(evidence.log_probs, evidence.pool.label)
    pull, start = special.expit(-margins).clip(max=MOST_FINAL_PULL), None if base is None else origin.parameters
    emphasis = _emphasis(evidence, np.sqrt(pull))
    parts = gradient_parts(network, change, start, evidence.signals.corpus(), evidence.positions, emphasis)
    return log_odds(_regress(evidence, parts, evidence.positions, options), pull, margins=margins)


def of_update(
    evidence: Evidence,
    positions: Ints,
    scored: Mask,
    answers: tuple[Floats, Floats],
    networks: tuple[Network, Network] | None,
    options: AttributionOptions,
) -> Floats:
    """For the `scored` of `positions`, given the `answers` before and after, and the networks if they differ."""
    labels = evidence.whole.label[positions]
    start, end = (margin(log_probs, labels) for log_probs in answers)
    # 1 - p(true class) over the update, by Simpson's rule along a straight path of the margin.
    pull = (special.expit(-start) + 4 * special.expit(-(start + end) / 2) + special.expit(-end)) / 6
    emphasis = _emphasis(evidence, pull)
    if networks is None:
        parts = [linear_part(evidence.signals, positions, labels, *answers, emphasis)]
    else:
        before, after = networks
        # Gradients taken halfway are nearest to their mean over the update.
        halfway, corpus = after.halfway_from(before), evidence.signals.corpus()
        change = telling_change(before, after, corpus, options)
        parts = gradient_parts(halfway, change, before.parameters, corpus, positions, emphasis)
    return log_odds(_regress(evidence, parts, positions, options), pull, scored=scored)


def _regress(evidence: Evidence, parts: Sequence[Part], positions: Ints, options: AttributionOptions) -> Coefficients:
    draw = scramble(evidence.whole.fingerprint[positions], evidence.seed, Draw.BLOCK)
    blocks = blocks_of(evidence.whole.label[positions], draw, options.block_for(len(positions)))
    return regress(parts, blocks, ridge=options.ridge)


def _emphasis(evidence: Evidence, pull: Floats) -> Tensor:
    return torch.as_tensor(pull / max(pull.max(), 1e-300) + 1e-9, dtype=torch.float32, device=evidence.signals.device)
