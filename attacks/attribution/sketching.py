"""From a network's gradients to the columns of the regression, in memory that does not grow with its weights.

A layer that sees one vector a record keeps its two factors whole. One that sees many positions or tokens is projected
onto the leading axes of each side, and an embedding keeps a few axes of each row that a record touches.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from attacks.arrays import Ints
from attacks.attribution.whitening import MOST_WIDTH, whitener
from attacks.corpus import Corpus
from attacks.gradients.factors import Factor, Lookup, Outer, Whole
from attacks.gradients.per_record import Gradients
from attacks.network import Network, Tensors
from attacks.products import inner

# All records' columns hold at most about this many values, and one record's projected layers the second number.
MOST_VALUES, MOST_PROJECTED = 2**29, 2**15
SAMPLE_RECORDS, SAMPLE_ROWS = 256, 8192
LOOKUP_AXES = 8
# The signals at a layer's output vary more during training than its inputs, so they are whitened only gently.
SIGNAL_DAMPING = 1.0


@dataclass(frozen=True)
class Part:
    """One parameter: each candidate's gradient, and the change that they should explain."""

    factor: Factor
    change: Tensor
    start: Tensor | None
    """Where the parameter started, if that is known. Both are (outputs, inputs), or flat beside a `Whole`."""

    def whitened(self, emphasis: Tensor, keep: int, blur: Tensor | None = None) -> "Part":
        """`emphasis` (candidates,) is how much each would count in the change, and `blur` (inputs,) its error."""
        part = self
        if isinstance(factor := self.factor, Outer):
            axes = _Axes.of(factor, emphasis, self, keep, keep, blur)
            part = axes.part(Outer(inner(factor.inputs, axes.inputs.T), inner(factor.signals, axes.signals.T)), self)
        elif isinstance(factor, Lookup):
            part = _by_rarity(factor, emphasis, self)
        return part._standardised()

    def _standardised(self) -> "Part":
        """Flat, and scaled so that the noise has a variance of 1."""
        start = None if self.start is None else normalize(self.start.flatten(), dim=0, eps=1e-30)
        change = _apart_from(self.change.flatten(), start)
        noise = change.double().square().mean().sqrt().clamp(min=1e-30).item()
        return Part(self.factor.scaled(1 / noise), change / noise, start)

    # Weight decay adds a multiple of the starting weights. So once standardised, a part works at right angles to them.

    def take(self, index: Tensor) -> "Part":
        return replace(self, factor=self.factor.take(index))

    def gram(self) -> Tensor:
        if self.start is None:
            return self.factor.gram()
        along = self.factor.along(self.start)
        return self.factor.gram().addr_(along, along, alpha=-1)

    def total(self, scales: Tensor) -> Tensor:
        return _apart_from(self.factor.total(scales), self.start)


def _apart_from(values: Tensor, unit: Tensor | None) -> Tensor:
    return values if unit is None else values - unit * (values @ unit)


@dataclass(frozen=True)
class _Axes:
    inputs: Tensor
    signals: Tensor

    @classmethod
    def of(
        cls,
        factor: Outer,
        emphasis: Tensor,
        part: Part,
        keep_inputs: int,
        keep_signals: int,
        blur: Tensor | None = None,
    ) -> "_Axes":
        def rows(side: Tensor) -> Tensor:
            return (side * emphasis.sqrt()[:, None, None]).flatten(0, 1)

        across = None if part.start is None else part.start.T
        inputs = rows(factor.inputs)
        if blur is not None:
            to_rows = inputs.norm() / part.change.square().mean(0).sum().sqrt().clamp(min=1e-30)
            inputs = torch.cat([inputs, torch.diag(blur * to_rows.clamp(max=1e12))])
        return cls(
            whitener(inputs, part.change, part.start, keep=keep_inputs),
            whitener(rows(factor.signals), part.change.T, across, keep=keep_signals, least_damping=SIGNAL_DAMPING),
        )

    def part(self, factor: Factor, whole: Part) -> Part:
        start = None if whole.start is None else self.signals.T @ whole.start @ self.inputs
        return Part(factor, self.signals.T @ whole.change @ self.inputs, start)


def _by_rarity(factor: Lookup, emphasis: Tensor, part: Part) -> Part:
    """An embedding's inputs are one-hot, so their covariance is how often each token is used."""
    weights = (factor.signals.any(2) * emphasis[:, None]).flatten()
    uses = weights.new_zeros(factor.vocabulary).index_add_(0, factor.tokens.flatten(), weights)
    scales = (uses > 0) * (uses + emphasis.mean()).rsqrt()
    signals = factor.signals * scales[factor.tokens][:, :, None]
    start = None if part.start is None else part.start * scales[:, None]
    return Part(replace(factor, signals=signals), part.change * scales[:, None], start)


def gradient_parts(
    network: Network, change: Tensors, start: Tensors | None, corpus: Corpus, positions: Ints, emphasis: Tensor
) -> list[Part]:
    """Whitened parts for the parameters of `change`, with gradients taken at `network`."""
    count = len(emphasis)
    gradients = _telling_gradients(network, change, corpus.read(positions[:3]))

    def factors(index: Ints) -> Iterator[tuple[str, Factor]]:
        for inputs, labels in corpus.batches(positions[index], gradients.batch_size):
            for name, factor in gradients.of(network, inputs, labels).factors:
                yield name, factor.in_float32()

    def matrix(tensors: Tensors | None, name: str) -> Tensor | None:
        return None if tensors is None else tensors[name].float().reshape(len(tensors[name]), -1)

    sample = np.sort(emphasis.cpu().numpy().argsort(kind="stable")[::-1][:SAMPLE_RECORDS])
    samples = _gathered((name, _thinned(factor, SAMPLE_ROWS // len(sample))) for name, factor in factors(sample))
    share = max(min(MOST_PROJECTED, MOST_VALUES // count) // len(samples), 64)
    reducers = {
        name: _reducer(Part(seen, change[name].float().reshape(len(change[name]), -1), matrix(start, name)), share)
        for name, seen in samples.items()
    }
    del samples
    columns = _gathered((name, reducers[name][0](factor)) for name, factor in factors(np.arange(count)))
    keep = max(min(MOST_WIDTH, MOST_VALUES // (2 * count * len(columns))), 64)
    return [replace(reducers[name][1], factor=columns.pop(name)).whitened(emphasis, keep) for name in list(columns)]


def _telling_gradients(network: Network, change: Tensors, example: Tensor) -> Gradients:
    """Biases and scales hold few values, and unfactored weights cost a further pass, so each is a last resort."""
    names = [name for name, values in change.items() if values.ndim > 1] or list(change)
    gradients = Gradients(network, example, names)
    factored, unfactored = (
        sum(change[name].numel() for name in kind) for kind in (gradients.factored, gradients.unfactored)
    )
    return Gradients(network, example, gradients.factored) if 0 < unfactored < factored else gradients


def _thinned(factor: Factor, positions: int) -> Factor:
    """Enough of a factor to take its covariances from. Two positions are kept, to tell it from a dense layer's."""
    if isinstance(factor, Whole):
        return Whole(factor.values[:, :1].clone())
    length = factor.signals.shape[1]
    order = torch.randperm(length, generator=torch.Generator().manual_seed(0))[: max(positions, 2)]
    kept = order.to(factor.signals.device)
    if isinstance(factor, Lookup):
        return replace(factor, tokens=factor.tokens[:, kept], signals=factor.signals[:, kept])
    return Outer(factor.inputs[:, kept], factor.signals[:, kept])


def _reducer(part: Part, share: int) -> tuple[Callable[[Factor], Factor], Part]:
    """A way to shrink each batch's factor to about `share` values a record, and the part shrunk alike."""
    seen, (outputs, inputs) = part.factor, part.change.shape

    def changed(alter: Callable[[Tensor], Tensor]) -> Part:
        return Part(seen, alter(part.change), None if part.start is None else alter(part.start))

    if isinstance(seen, Whole):
        kept = torch.randperm(outputs * inputs, generator=torch.Generator().manual_seed(0))[:share]
        kept = kept.to(part.change.device)
        return lambda factor: Whole(factor.explicit()[:, kept]), changed(lambda values: values.flatten()[kept])
    if isinstance(seen, Lookup):
        axes = whitener(seen.signals.flatten(0, 1), part.change, part.start, keep=LOOKUP_AXES, least_damping=1)

        def narrowed(factor: Factor) -> Factor:
            assert isinstance(factor, Lookup)
            return replace(factor, signals=factor.signals @ axes)

        return narrowed, changed(lambda values: values @ axes)
    if seen.inputs.shape[1] == 1 and max(outputs, inputs) <= 2 * MOST_WIDTH:
        return lambda factor: factor, part

    dense = seen.inputs.shape[1] == 1
    keep_signals = MOST_WIDTH if dense else min(outputs, max(math.isqrt(share // 2), share // inputs))
    keep_inputs = MOST_WIDTH if dense else share // keep_signals
    both = _Axes.of(seen, torch.ones(len(seen.inputs), device=part.change.device), part, keep_inputs, keep_signals)

    def projected(factor: Factor) -> Factor:
        assert isinstance(factor, Outer)
        signals = factor.signals @ both.signals
        if dense:
            return Outer(factor.inputs @ both.inputs, signals)
        if keep_signals < factor.inputs.shape[1]:
            return Whole((signals.mT @ factor.inputs @ both.inputs).flatten(1))
        return Whole(Outer(factor.inputs @ both.inputs, signals).explicit())

    return projected, both.part(seen, part)


def _gathered(named: Iterator[tuple[str, Factor]]) -> dict[str, Factor]:
    batches: dict[str, list[Factor]] = defaultdict(list)
    for name, factor in named:
        batches[name].append(factor)
    return {name: _joined(batches.pop(name)) for name in list(batches)}


def _joined(batches: Sequence[Factor]) -> Factor:
    def join(field: str) -> Tensor:
        """Batches of text differ in length. A position that is added has no signal."""
        parts: list[Tensor] = [getattr(batch, field) for batch in batches]
        longest = max(part.shape[1] for part in parts)
        return torch.cat([pad(part, (0, 0) * (part.ndim - 2) + (0, longest - part.shape[1])) for part in parts])

    first = batches[0]
    return replace(first, **{field: join(field) for field, value in vars(first).items() if isinstance(value, Tensor)})  # type: ignore[arg-type]
