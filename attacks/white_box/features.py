"""What the attack network is shown of each record, under each snapshot of the model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from attacks.arrays import Ints
from attacks.corpus import Corpus
from attacks.gradients.factors import Factor, Lookup, Outer
from attacks.gradients.per_record import Gradients
from attacks.network import Network
from attacks.pile import Pile
from attacks.products import narrowed, projection

Features = dict[tuple[str, str], Tensor]
"""By kind and layer: (records, snapshots, ...). A dense layer's gradient is its `signals` times its `activations`."""


@dataclass(frozen=True)
class Widths:
    """Wider sides of a gradient are projected at random."""

    dense: tuple[int, int]
    """(outputs, inputs) of a layer that sees one vector a record."""
    spread: tuple[int, int]
    """Of any other, whose gradient has to be held whole."""


def describe(
    snapshots: Sequence[Network], names: list[str], corpus: Corpus, positions: Ints, widths: Widths
) -> Features:
    matrices = [name for name in names if snapshots[-1].parameters[name].ndim > 1] or names
    gradients, each = Gradients(snapshots[-1], corpus.read(positions[:3]), matrices), []
    for network in snapshots:
        found: dict[tuple[str, str], Pile[Tensor]] = defaultdict(lambda: Pile(torch.cat))
        for inputs, labels in corpus.batches(positions, gradients.batch_size):
            batch = gradients.of(network, inputs, labels)
            margins, squares = batch.margins.float(), torch.zeros(len(labels), device=corpus.device)
            for name, factor in batch.factors:
                squares += factor.squared_norms()
                shape = len(network.parameters[name])
                for kind, values in _of_layer(factor.in_float32(), shape, -torch.sigmoid(-margins), widths):
                    found[kind, name].append(values)
            loss = -logsigmoid(margins)
            found["output", ""].append(batch.logits.float().softmax(1))
            found["label", ""].append(one_hot(labels, batch.logits.shape[1]).float())
            # The loss of a fitted record is too near 0 to be told from another's but by its logarithm.
            found["loss", ""].append(torch.stack([loss, loss.clamp(min=1e-12).log()], 1))
            found["norm", ""].append((logsigmoid(-margins) + squares.clamp(min=1e-30).log() / 2)[:, None])
        each.append({key: pile.whole() for key, pile in found.items()})
    return {key: torch.stack([features[key] for features in each], 1) for key in each[0]}


def _of_layer(factor: Factor, outputs: int, scales: Tensor, widths: Widths) -> Iterator[tuple[str, Tensor]]:
    """`scales` turn the margin's gradient into the loss's."""
    if isinstance(factor, Outer) and factor.inputs.shape[1] == 1:
        yield "signals", narrowed(factor.signals[:, 0] * scales[:, None], widths.dense[0])
        yield "activations", narrowed(factor.inputs[:, 0], widths.dense[1])
        return
    rows, columns = widths.spread
    if isinstance(factor, Outer):
        matrix = narrowed(factor.signals, rows).mT @ narrowed(factor.inputs, columns)
        yield "activations", narrowed(factor.inputs.amax(1), widths.dense[1])
    elif isinstance(factor, Lookup):
        matrix = projection(factor.vocabulary, rows, scales.device).T[factor.tokens].mT @ narrowed(
            factor.signals, columns
        )
    else:
        matrix = narrowed(narrowed(factor.values.view(len(scales), outputs, -1), columns).mT, rows).mT
    yield "matrix", matrix * scales[:, None, None]
