"""The gradient of each record's margin, from one forward and one backward pass over a batch.

A parameter that only known layers use gets its factored form. Any other is left to `torch.func`.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from attacks.arrays import Floats, Ints
from attacks.corpus import Corpus
from attacks.evidence import UnavailableError
from attacks.gradients.factors import Factor, Whole, add
from attacks.gradients.tracing import Call, Trace
from attacks.network import Mode, Network, Tensors, margins
from attacks.pile import Pile

PROBE_RECORDS = 3
# Activations in a batch. A CPU does best when they stay in its cache.
BATCH_VALUES = {"cpu": 2**22, "cuda": 2**27}
ROLES = ("weight", "bias")


@dataclass(frozen=True)
class Batch:
    logits: Tensor
    margins: Tensor
    factors: Iterator[tuple[str, Factor]]
    """By parameter, made one at a time. One that does not reach the logits is left out."""


class Gradients:
    def __init__(self, network: Network, example: Tensor, names: Collection[str] | None = None) -> None:
        """`example` is a batch of inputs, and `names` the parameters that are wanted."""
        wanted = [name for name in network.parameters if names is None or name in names]
        inputs = example[torch.arange(PROBE_RECORDS) % len(example)]
        with torch.enable_grad(), Trace({name: network.parameters[name] for name in wanted}, len(inputs)) as trace:
            logits = network(inputs)
        try:
            layouts = _layouts(logits, trace.calls)
        except RuntimeError as error:
            remedy = "Export it outside `torch.no_grad()`, where torch uses no fused kernel that lacks a derivative."
            raise UnavailableError(f"The model cannot be differentiated. {remedy}") from error
        unknown = set(trace.used_otherwise)
        for call, layout in zip(trace.calls, layouts, strict=True):
            unknown |= {name for role, name in call.names.items() if layout is None or role not in ROLES}
        called = {name for call in trace.calls for name in call.names.values()}
        self.factored = [name for name in wanted if name in called - unknown]
        self.unfactored = [name for name in wanted if name in unknown]
        # Each call is known by its parameters and its turn, since dropout can change which other calls there are.
        self._records_first = dict(zip(_identities(trace.calls), layouts, strict=True))
        values = sum(call.values for call in trace.calls) // PROBE_RECORDS + inputs[0].numel()
        values += sum(network.parameters[name].numel() for name in self.unfactored)
        self.batch_size = max(1, min(BATCH_VALUES[inputs.device.type] // values, 4096))

    def of(self, network: Network, inputs: Tensor, labels: Tensor, mode: Mode = "eval") -> Batch:
        """`network` is the one that was probed, with any weights."""
        watched = {name: network.parameters[name] for name in (*self.factored, *self.unfactored)}
        with torch.enable_grad():
            with Trace(watched, len(inputs)) as trace:
                logits = network(inputs, mode)
            scores = margins(logits, labels)
            signals = _signals(scores.sum(), trace.calls)
        factors = self._factors(network, inputs, labels, mode, trace.calls, signals)
        return Batch(logits.detach(), scores.detach(), factors)

    @torch.no_grad()
    def _factors(
        self,
        network: Network,
        inputs: Tensor,
        labels: Tensor,
        mode: Mode,
        calls: list[Call],
        signals: list[Tensor | None],
    ) -> Iterator[tuple[str, Factor]]:
        uses: dict[str, list[partial[Factor]]] = {name: [] for name in self.factored}
        for call, identity, signal in zip(calls, _identities(calls), signals, strict=True):
            for role, name in call.names.items():
                if name in uses and signal is not None:
                    by_record = partial(_by_record, records=len(inputs), first=bool(self._records_first[identity]))
                    uses[name].append(partial(call.layer.rule, role, signal, by_record, **call.arguments))
        for name, (first, *others) in ((name, rules) for name, rules in uses.items() if rules):
            factor = first()
            for rule in others:
                factor = add(factor, rule())
            yield name, factor
        if self.unfactored:
            gradients = _one_by_one(network, self.unfactored, inputs, labels, mode)
            yield from ((name, Whole(values.reshape(len(inputs), -1))) for name, values in gradients.items())


def log_loss_norms(network: Network, corpus: Corpus, positions: Ints, names: Collection[str] | None = None) -> Floats:
    """The log of the length of each record's loss gradient, which itself underflows on a record that is well fitted."""
    gradients, found = Gradients(network, corpus.read(positions[:PROBE_RECORDS]), names), Pile[Tensor](torch.cat)
    for inputs, labels in corpus.batches(positions, gradients.batch_size):
        batch = gradients.of(network, inputs, labels)
        squares = sum((factor.squared_norms() for _, factor in batch.factors), torch.zeros_like(batch.margins))
        found.append(logsigmoid(-batch.margins.double()) + squares.double().clamp(min=1e-60).log() / 2)
    return found.whole().cpu().numpy()


def _identities(calls: list[Call]) -> Iterator[tuple[str, int]]:
    turns: dict[str, int] = {}
    for call in calls:
        name = min(call.names.values())
        turns[name] = turns.get(name, 0) + 1
        yield name, turns[name]


def _signals(total: Tensor, calls: list[Call], *, again: bool = False) -> list[Tensor | None]:
    if not (calls and total.requires_grad):
        return [None] * len(calls)
    return list(torch.autograd.grad(total, [call.output for call in calls], allow_unused=True, retain_graph=again))


def _layouts(logits: Tensor, calls: list[Call]) -> list[bool | None]:
    """For each call, whether its rows go record by record or position by position. None if records share rows.

    Attention often moves or merges the batch axis, so it is found from which rows each record's logits reach.
    """
    mixture = torch.linspace(1, 2, logits.shape[1], device=logits.device).square()
    with torch.enable_grad():
        reached = [_signals(row @ mixture, calls, again=True) for row in logits]

    def apart(position: int, first: bool) -> bool:
        for record, signals in enumerate(reached):
            if (signal := signals[position]) is None:
                continue
            by_channel = "running_mean" in calls[position].arguments or "num_groups" in calls[position].arguments
            spatial = by_channel or calls[position].layer.kind == "convolution"
            rows = signal.flatten(1) if spatial else signal.reshape(-1, signal.shape[-1])
            if len(rows) % PROBE_RECORDS or (spatial and not first):
                return False
            touched = _by_record(rows, 1, records=PROBE_RECORDS, first=first).flatten(1).any(1)
            if touched.sum() > touched[record]:
                return False
        return True

    return [next((first for first in (True, False) if apart(position, first)), None) for position in range(len(calls))]


def _by_record(values: Tensor, kept: int, *, records: int, first: bool) -> Tensor:
    """(records, positions, *the last `kept` axes)"""
    tail = values.shape[values.ndim - kept :]
    return values.reshape(records, -1, *tail) if first else values.reshape(-1, records, *tail).transpose(0, 1)


def _one_by_one(network: Network, names: list[str], inputs: Tensor, labels: Tensor, mode: Mode) -> Tensors:
    def margin(weights: Tensors, record: Tensor, label: Tensor) -> Tensor:
        return margins(network.holding(weights)(record[None], mode), label[None])[0]

    gradient, weights = torch.func.grad(margin), {name: network.parameters[name] for name in names}
    try:
        return torch.vmap(gradient, (None, 0, 0), randomness="different")(weights, inputs, labels)
    except RuntimeError:  # `vmap` refuses a network that branches on its data, and recurrent layers.
        each = [gradient(weights, record, label) for record, label in zip(inputs, labels, strict=True)]
        return {name: torch.stack([found[name] for found in each]) for name in names}
