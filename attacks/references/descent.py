"""Train networks by a recipe: one alone, or several as one stack, which keeps a GPU busy."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from attacks.arrays import Ints
from attacks.corpus import Corpus
from attacks.evidence import View
from attacks.gradients.per_record import Gradients
from attacks.gradients.tracing import Trace
from attacks.hardware import has_bfloat16
from attacks.network import Network, seeded
from attacks.references.optimiser import Optimiser, rate_at
from attacks.references.views import RandomNudges
from seepage.schemas.recipes import Augmentation, DpSgd, Training

# Below this many weights, converting to bfloat16 costs more than it saves.
LEAST_FOR_BFLOAT16 = 50_000
# Small batches are gathered and augmented several at a time, up to this many values.
READ_VALUES = 2**19


def train(
    networks: Sequence[Network],
    corpus: Corpus,
    records: Sequence[Ints],
    training: Training,
    seed: int,
    frozen: Collection[str] = (),
) -> list[Network]:
    """Each of `networks`, which differ only in their weights, after training on its own `records`."""
    if len(networks) > 1 and training.dp is None:
        try:
            return _descend(networks, corpus, records, training, seed, frozen)
        except RuntimeError:  # The stack is too large for the device, or `vmap` refuses the network.
            pass
    return [
        _descend([network], corpus, [own], training, seed + offset, frozen)[0]
        for offset, (network, own) in enumerate(zip(networks, records, strict=True))
    ]


def _descend(
    networks: Sequence[Network],
    corpus: Corpus,
    records: Sequence[Ints],
    training: Training,
    seed: int,
    frozen: Collection[str],
) -> list[Network]:
    first, count, device = networks[0], len(networks), corpus.device
    stacks = {name: torch.stack([network.tensors[name] for network in networks]) for name in first.tensors}
    tensors = stacks if count > 1 else {name: stack[0] for name, stack in stacks.items()}
    names = [name for name in first.parameters if name not in frozen]
    optimiser = Optimiser([tensors[name] for name in names], training)
    generator = torch.Generator().manual_seed(seed)
    view = RandomNudges(training.augmentation, generator) if training.augmentation != Augmentation() else None
    # A stack takes its steps together, so a shorter set repeats a few of its records.
    sets = torch.as_tensor(np.stack([np.resize(own, max(map(len, records))) for own in records]))
    example = corpus.read(sets[0, :3])
    if training.dp is None:
        slope = _plain_slope(first, tensors, names, training, count, example)
    else:
        slope = _private_slope(first.holding(tensors), names, example, training.dp)

    with seeded(seed, device):
        for epoch in range(training.epochs):
            order = sets.gather(1, torch.rand(sets.shape, generator=generator).argsort(1)).to(device)
            steps = -(-order.shape[1] // training.batch_size)
            for number, (inputs, labels) in enumerate(_batches(corpus, order, training.batch_size, view)):
                if len(labels) == count and training.batch_size > 1 and first.buffers:
                    continue  # Batch norm cannot take the spread of one record.
                gradients = slope(inputs, labels)
                if training.clip_norm is not None:
                    gradients = _clipped(gradients, training.clip_norm, count)
                optimiser.step(gradients, rate_at(training, epoch + number / steps))
    return [first.holding({name: stack.detach()[own] for name, stack in stacks.items()}) for own in range(count)]


def _batches(corpus: Corpus, order: Tensor, size: int, view: View | None) -> Iterator[tuple[Tensor, Tensor]]:
    """For `order` (models, records): each batch holds the first model's records, and then the next's."""
    together = max(READ_VALUES // (len(order) * size * corpus.inputs[0].numel()), 1)
    for stretch in order.split(size * together, 1):
        index = torch.cat([batch.flatten() for batch in stretch.split(size, 1)])
        parts = corpus.read(index, view), corpus.labels[index]
        yield from zip(*(part.split(size * len(order)) for part in parts), strict=True)


Slope = Callable[[Tensor, Tensor], Sequence[Tensor]]
"""From a batch's inputs and labels to the gradient of each trained parameter."""


def _plain_slope(
    network: Network, tensors: dict[str, Tensor], names: list[str], training: Training, count: int, example: Tensor
) -> Slope:
    reduced = _uses_bfloat16(network, training, example.device)
    # Autocast would make a new copy of each matrix, and of its gradient, at every step.
    narrowed = sorted(_only_multiplied(network, example).intersection(names)) if reduced else []
    masters, copies = [tensors[name] for name in narrowed], [tensors[name].bfloat16() for name in narrowed]
    widened = [torch.empty_like(master) for master in masters]
    working = tensors | dict(zip(narrowed, copies, strict=True))
    working |= {name: working[name].detach().requires_grad_() for name in names}
    weights, places = [working[name] for name in names], list(map(names.index, narrowed))
    stacked = torch.vmap(network.forward, (0, 0, None), randomness="different")
    autocast = torch.autocast(example.device.type, torch.bfloat16, enabled=reduced, cache_enabled=False)

    def slope(inputs: Tensor, labels: Tensor) -> Sequence[Tensor]:
        for copy, master in zip(copies, masters, strict=True):
            copy.copy_(master)
        with autocast:
            if count == 1:
                logits = network.forward(inputs, working, "train")
            else:
                logits = stacked(inputs.unflatten(0, (count, -1)), working, "train").flatten(0, 1)
            loss = cross_entropy(logits, labels, label_smoothing=training.label_smoothing)
        gradients = list(torch.autograd.grad(loss if count == 1 else loss * count, weights, materialize_grads=True))
        for place, room in zip(places, widened, strict=True):
            gradients[place] = room.copy_(gradients[place])
        return gradients

    return slope


def _only_multiplied(network: Network, example: Tensor) -> set[str]:
    """The parameters that autocast narrows wherever they are used."""
    with torch.enable_grad(), Trace(network.parameters, len(example)) as trace:
        network(example)
    uses = [
        (name, call.layer.kind in ("linear", "convolution")) for call in trace.calls for name in call.names.values()
    ]
    return {name for name, _ in uses} - {name for name, product in uses if not product} - trace.used_otherwise


def _private_slope(network: Network, names: list[str], example: Tensor, dp: DpSgd) -> Slope:
    gradients = Gradients(network, example, names)

    def slope(inputs: Tensor, labels: Tensor) -> Sequence[Tensor]:
        deviation = dp.noise_multiplier * dp.max_grad_norm
        sums = {name: torch.randn_like(network.parameters[name]) * deviation for name in names}
        for piece, truth in zip(inputs.split(gradients.batch_size), labels.split(gradients.batch_size), strict=True):
            batch = gradients.of(network, piece, truth, "dropout")
            factors = dict(batch.factors)
            lengths = torch.stack([factor.squared_norms() for factor in factors.values()]).sum(0).sqrt()
            scales = -torch.minimum(torch.sigmoid(-batch.margins), dp.max_grad_norm / lengths)
            for name, factor in factors.items():
                sums[name] += factor.total(scales).view_as(sums[name])
        return [total / len(inputs) for total in sums.values()]

    return slope


def _clipped(gradients: Sequence[Tensor], most: float, count: int) -> list[Tensor]:
    lengths = torch.stack([gradient.reshape(count, -1).square().sum(1) for gradient in gradients]).sum(0).sqrt()
    scales = (most / (lengths + 1e-6)).clamp(max=1)[:, None]
    return [(gradient.reshape(count, -1) * scales).view(gradient.shape) for gradient in gradients]


def _uses_bfloat16(network: Network, training: Training, device: torch.device) -> bool:
    if training.precision != "auto":
        return training.precision == "bfloat16"
    single = all(weight.dtype == torch.float32 for weight in network.parameters.values())
    return has_bfloat16(device.type) and single and network.size >= LEAST_FOR_BFLOAT16
