"""From a network's gradients to the parts of the regression, in memory that does not grow with its weights.

A layer that sees one vector a record keeps its two factors whole, and an embedding keeps a few axes of each row that
a record touches. A layer that sees many positions or tokens is split in two. Along the leading axes of its sides,
where records' gradients overlap, they are kept. Along the rest they are taken to be at right angles to each other, so
that only each one's length and its product with the change are needed.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from attacks.arrays import Ints
from attacks.attribution.parts import Change, Part
from attacks.attribution.whitening import MOST_WIDTH, SIGNAL_DAMPING, Covariance
from attacks.corpus import Corpus
from attacks.evidence import UnavailableError
from attacks.gradients.factors import Factor, Lookup, Outer, Whole
from attacks.gradients.per_record import PROBE_RECORDS, Gradients
from attacks.network import Network, Tensors
from attacks.pile import Pile
from attacks.products import inner, narrowed

# One record's leading axes hold from the least to the most values, aiming for this many over all records.
LEAST_PROJECTED, MOST_PROJECTED, ALL_PROJECTED = 2**13, 2**15, 2**26
# Dense layers are narrowed further if all records' factors would hold more values than this.
ALL_DENSE = 2**29
# Covariances come from the quarter of the records that count most, within these bounds, and from this many of their
# positions in all. The sample costs a pass of its own.
LEAST_SAMPLE, MOST_SAMPLE, SAMPLE_POSITIONS = 64, 512, 8192
# The axes kept of an embedding's rows, and the values that they may come to in one record, and in all.
LEAST_AXES, MOST_AXES, MOST_LOOKED_UP, ALL_LOOKED_UP = 8, 64, 2**12, 2**27
# Random axes of each side, from which the length of a gradient's rest is estimated.
GAUGES = 16


def gradient_parts(
    network: Network, change: Tensors, start: Tensors | None, corpus: Corpus, positions: Ints, emphasis: Tensor
) -> list[Part]:
    """For the parameters of `change`, with gradients taken at `network`. `emphasis` is how much each record counts."""
    gradients = _telling_gradients(network, change, corpus.read(positions[:PROBE_RECORDS]))

    def factors(index: Ints) -> Iterator[tuple[str, Factor]]:
        for inputs, labels in corpus.batches(positions[index], gradients.batch_size):
            yield from ((name, found.in_float32()) for name, found in gradients.of(network, inputs, labels).factors)

    sketches: dict[str, _Sketch] = {}
    sample = min(max(len(positions) // 4, LEAST_SAMPLE), MOST_SAMPLE)
    for name, factor in factors(np.sort(np.argsort(-emphasis.cpu().numpy(), kind="stable")[:sample])):
        if name not in sketches:
            whole = Change(change[name], None if start is None else start[name])
            sketches[name] = _sketch_for(factor, whole.altered(lambda values: values.float().reshape(len(values), -1)))
        sketches[name].observe(factor, SAMPLE_POSITIONS // sample)
    if not sketches:
        raise UnavailableError("No gradient reaches the chosen layers from the model's output.")
    rivals = Counter(type(sketch).budget for sketch in sketches.values())
    for sketch in sketches.values():
        sketch.prepare(max(sketch.budget(len(positions)) // rivals[type(sketch).budget], 16))

    kept = {name: Pile[Factor](_joined) for name in sketches}
    for name, factor in factors(np.arange(len(positions))):
        kept[name].append(sketches[name].reduce(factor))
    parts = [sketch.part(kept.pop(name).whole(), emphasis) for name, sketch in sketches.items()]
    rests = [sketch.rests.whole().T for sketch in sketches.values() if isinstance(sketch, _Split) and sketch.rests]
    return [*parts, _rest_part(rests)] if rests else parts


def _telling_gradients(network: Network, change: Tensors, example: Tensor) -> Gradients:
    """Biases and scales hold few values, and unfactored weights cost a further pass, so each is a last resort."""
    names = [name for name, values in change.items() if values.ndim > 1] or list(change)
    gradients = Gradients(network, example, names)
    factored, unfactored = (
        sum(change[name].numel() for name in kind) for kind in (gradients.factored, gradients.unfactored)
    )
    return Gradients(network, example, gradients.factored) if 0 < unfactored < factored else gradients


class _Sketch:
    """How one parameter's factors are shrunk: shown a sample, prepared, given every batch, and then made a part."""

    def __init__(self, change: Change) -> None:
        self.change = change

    @staticmethod
    def budget(records: int) -> int:
        """The values a record that all sketches with this budget share."""
        return min(max(ALL_PROJECTED // records, LEAST_PROJECTED), MOST_PROJECTED)

    def observe(self, factor: Factor, positions: int) -> None:
        pass

    def prepare(self, share: int) -> None:
        """`share` is how many values a record it may keep."""

    def reduce(self, factor: Factor) -> Factor:
        return factor

    def part(self, factor: Factor, emphasis: Tensor) -> Part:
        return Part.of(factor, self.change)


def _sketch_for(factor: Factor, change: Change) -> _Sketch:
    if isinstance(factor, Outer):
        return _Dense(change) if factor.inputs.shape[1] == 1 else _Split(change)
    return _Rows(change) if isinstance(factor, Lookup) else _Subset(change)


class _Dense(_Sketch):
    @staticmethod
    def budget(records: int) -> int:
        return ALL_DENSE // records

    def prepare(self, share: int) -> None:
        self._width = width = min(share // 2, MOST_WIDTH)
        self.change = self.change.altered(lambda matrix: narrowed(narrowed(matrix, width).T, width).T)

    def reduce(self, factor: Factor) -> Factor:
        assert isinstance(factor, Outer)
        return Outer(narrowed(factor.inputs, self._width), narrowed(factor.signals, self._width))

    def part(self, factor: Factor, emphasis: Tensor) -> Part:
        assert isinstance(factor, Outer)
        return Part.of_dense(factor, self.change, emphasis)


class _Subset(_Sketch):
    """A random choice of the weights, for a gradient that has no factors."""

    def prepare(self, share: int) -> None:
        order = torch.randperm(self.change.values.numel(), generator=torch.Generator().manual_seed(0))
        self._kept = order[:share].to(self.change.values.device)
        self.change = self.change.altered(lambda matrix: matrix.flatten()[self._kept])

    def reduce(self, factor: Factor) -> Factor:
        return Whole(factor.explicit()[:, self._kept])


class _Sampled(_Sketch):
    SIDES = 2

    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._generator = torch.Generator().manual_seed(0)
        self._sides = [Covariance(width, change.values.device) for width in change.values.shape[::-1][: self.SIDES]]

    def _note(self, positions: int, *sides: Tensor) -> None:
        chosen = torch.randperm(sides[0].shape[1], generator=self._generator)[:positions]
        for covariance, side in zip(self._sides, sides, strict=True):
            covariance.add(side[:, chosen])


class _Rows(_Sampled):
    SIDES = 1
    _longest = 1

    @staticmethod
    def budget(records: int) -> int:
        return min(ALL_LOOKED_UP // records, MOST_LOOKED_UP)

    def observe(self, factor: Factor, positions: int) -> None:
        assert isinstance(factor, Lookup)
        self._note(positions, factor.signals)
        self._longest = max(self._longest, factor.tokens.shape[1])

    def prepare(self, share: int) -> None:
        count = min(max(share // self._longest, LEAST_AXES), MOST_AXES)
        self._axes = self._sides.pop().whitener(self.change.values, self.change.start, SIGNAL_DAMPING)[-count:]
        self.change = self.change.altered(lambda rows: inner(rows, self._axes))

    def reduce(self, factor: Factor) -> Factor:
        assert isinstance(factor, Lookup)
        return replace(factor, signals=inner(factor.signals, self._axes))

    def part(self, factor: Factor, emphasis: Tensor) -> Part:
        assert isinstance(factor, Lookup)
        return Part.of_lookup(factor, self.change, emphasis)


class _Split(_Sampled):
    def observe(self, factor: Factor, positions: int) -> None:
        assert isinstance(factor, Outer)
        self._note(positions, factor.inputs, factor.signals)

    def prepare(self, share: int) -> None:
        of_inputs, of_signals = self.change.axes(self._sides.pop(0), self._sides.pop())
        rows = min(len(of_signals), max(math.isqrt(share // 2), share // len(of_inputs)))
        self._leading = rows, min(len(of_inputs), share // rows)
        whitened = self.change.within(of_inputs, of_signals)
        rest, _, noise = whitened.standardised()
        rest, self._noise = rest.view(whitened.values.shape), noise
        rest[-rows:, -self._leading[1] :] = 0
        self.change = whitened.altered(lambda matrix: matrix[-rows:, -self._leading[1] :])
        self.rests = Pile[Tensor](torch.cat)
        self._rest = (of_signals.T @ rest @ of_inputs).flatten() if rest.any() else None
        # Each side's leading axes, and then its gauges.
        self._signals, self._inputs = (
            torch.cat([axes[-count:], narrowed(axes.T.contiguous(), GAUGES).T])
            for axes, count in zip((of_signals, of_inputs), self._leading, strict=True)
        )

    def reduce(self, factor: Factor) -> Factor:
        assert isinstance(factor, Outer)
        (rows, columns), signals = self._leading, self._signals @ factor.signals.mT
        inputs = (self._inputs @ factor.inputs.mT).mT
        if self._rest is not None:
            squares = (signals[:, rows:] @ inputs[:, :, columns:]).square().sum((1, 2))
            self.rests.append(torch.stack([factor.along(self._rest) / self._noise, squares / self._noise**2], 1))
        return Whole((signals[:, :rows] @ inputs[:, :, :columns]).flatten(1))


def _rest_part(rests: Sequence[Tensor]) -> Part:
    """Each layer has (2, candidates): products with the change, and squared lengths. A candidate gets its own axis."""
    along, squares = torch.stack(list(rests), 1)
    squares = squares.clamp(min=1e-30)
    noise = (along.square() / squares).mean(1, keepdim=True).clamp(min=1e-30)
    lengths = (squares / noise).sum(0).sqrt()
    factor = Lookup(
        torch.arange(len(lengths), device=lengths.device)[:, None], lengths[:, None, None].clone(), len(lengths)
    )
    return Part.of(factor, Change((along / noise).sum(0) / lengths, None))


def _joined(batches: Sequence[Factor]) -> Factor:
    def join(field: str) -> Tensor:
        """Batches of text differ in length. A position that is added has no signal."""
        parts: list[Tensor] = [getattr(batch, field) for batch in batches]
        longest = max(part.shape[1] for part in parts)
        return torch.cat([pad(part, (0, 0) * (part.ndim - 2) + (0, longest - part.shape[1])) for part in parts])

    first = batches[0]
    return replace(first, **{field: join(field) for field, value in vars(first).items() if isinstance(value, Tensor)})  # type: ignore[arg-type]
