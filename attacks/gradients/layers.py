"""For each kind of layer, its parameters' gradients from its arguments and the signal at its output.

A rule is called as `rule(role, signal, by_record, **arguments)`. `role` is the argument that holds the parameter, and
`by_record` lays a tensor's leading axes out as (records, positions, ...).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from attacks.gradients.factors import Factor, Lookup, Outer, Whole

ByRecord = Callable[[Tensor, int], Tensor]
Rule = Callable[..., Factor]
Kind = Literal["linear", "convolution", "embedding", "norm"]
aten = torch.ops.aten


@dataclass(frozen=True)
class Layer:
    kind: Kind
    rule: Rule
    arguments: tuple[str, ...]
    """The names of the function's leading arguments."""


LAYERS: dict[Any, Layer] = {}


def _layer(kind: Kind, spellings: dict[Any, str]) -> Callable[[Rule], Rule]:
    def declare(rule: Rule) -> Rule:
        LAYERS.update({function: Layer(kind, rule, tuple(names.split())) for function, names in spellings.items()})
        return rule

    return declare


@_layer("linear", dict.fromkeys((functional.linear, aten.linear.default), "input weight bias"))
def _linear(role: str, signal: Tensor, by_record: ByRecord, *, input: Tensor, **_: Any) -> Factor:
    signals = by_record(signal, 1)
    return Outer(by_record(input, 1), signals) if role == "weight" else Whole(signals.sum(1))


@_layer("linear", dict.fromkeys((torch.addmm, aten.addmm.default), "bias input weight"))
def _transposed_linear(role: str, signal: Tensor, by_record: ByRecord, *, input: Tensor, **more: Any) -> Factor:
    signals = by_record(signal, 1) * more.get("alpha" if role == "weight" else "beta", 1)
    return Outer(signals, by_record(input, 1)) if role == "weight" else Whole(signals.sum(1))


_CONVOLUTIONS = [
    function
    for name in ("conv1d", "conv2d", "conv3d")
    for function in (getattr(torch, name), getattr(aten, name).default, getattr(aten, name).padding)
]


@_layer("convolution", dict.fromkeys(_CONVOLUTIONS, "input weight bias stride padding dilation groups"))
def _convolution(
    role: str, signal: Tensor, by_record: ByRecord, *, input: Tensor, weight: Tensor, groups: int = 1, **more: Any
) -> Factor:
    signals = signal.flatten(2)
    if role == "bias":
        return Whole(by_record(signals.sum(2), 1).sum(1))
    patches = _patches(input, weight.shape[2:], more.get("stride", 1), more.get("padding", 0), more.get("dilation", 1))
    if groups == 1:
        return Outer(by_record(patches.mT, 1), by_record(signals.mT, 1))
    gradients = signals.unflatten(1, (groups, -1)) @ patches.unflatten(1, (groups, -1)).mT
    return Whole(by_record(gradients.flatten(1), 1).sum(1))


def _patches(input: Tensor, kernel: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Tensor:
    """(images, channels x kernel, positions). Strided views and one copy are much faster than `unfold`'s kernel."""
    axes = len(kernel)

    def each(value: Any) -> list[int]:
        return (list(value) * axes)[:axes] if isinstance(value, Sequence) else [value] * axes

    spans = [gap * (size - 1) + 1 for size, gap in zip(kernel, each(dilation), strict=True)]
    if padding == "same":
        edges = [((span - 1) // 2, span // 2) for span in spans]
    else:
        edges = [(width, width) for width in each(0 if padding == "valid" else padding)]
    windows = functional.pad(input, [width for pair in reversed(edges) for width in pair])
    for axis, (span, step, gap) in enumerate(zip(spans, each(stride), each(dilation), strict=True)):
        windows = windows.unfold(2 + axis, span, step)[..., ::gap]
    order = (0, 1, *range(2 + axes, 2 + 2 * axes), *range(2, 2 + axes))
    return windows.permute(order).reshape(len(input), input.shape[1] * math.prod(kernel), -1)


@_layer(
    "embedding", {functional.embedding: "input weight padding_idx", aten.embedding.default: "weight input padding_idx"}
)
def _embedding(role: str, signal: Tensor, by_record: ByRecord, *, input: Tensor, weight: Tensor, **more: Any) -> Factor:
    tokens, signals = by_record(input.long(), 0), by_record(signal, 1)
    if (padding := more.get("padding_idx")) is not None:
        signals = signals * (tokens != padding)[:, :, None]
    return Lookup(tokens, signals, len(weight))


@_layer(
    "norm",
    dict.fromkeys((functional.layer_norm, aten.layer_norm.default), "input normalized_shape weight bias eps"),
)
def _layer_norm(
    role: str, signal: Tensor, by_record: ByRecord, *, input: Tensor, normalized_shape: Sequence[int], **more: Any
) -> Factor:
    if role == "weight":
        signal = signal * functional.layer_norm(input, normalized_shape, eps=more.get("eps", 1e-5))
    return Whole(by_record(signal.flatten(-len(normalized_shape)), 1).sum(1))


@_layer(
    "norm",
    {
        functional.batch_norm: "input running_mean running_var weight bias training momentum eps",
        aten.batch_norm.default: "input weight bias running_mean running_var training momentum eps",
    },
)
def _batch_norm(role: str, signal: Tensor, by_record: ByRecord, *, input: Tensor, **more: Any) -> Factor:
    if role == "weight":
        statistics = more["running_mean"], more["running_var"]
        signal = signal * functional.batch_norm(input, *statistics, training=more["training"], eps=more["eps"])
    return _by_channel(signal, by_record)


@_layer("norm", dict.fromkeys((functional.group_norm, aten.group_norm.default), "input num_groups weight bias eps"))
def _group_norm(
    role: str, signal: Tensor, by_record: ByRecord, *, input: Tensor, num_groups: int, **more: Any
) -> Factor:
    if role == "weight":
        signal = signal * functional.group_norm(input, num_groups, eps=more.get("eps", 1e-5))
    return _by_channel(signal, by_record)


def _by_channel(values: Tensor, by_record: ByRecord) -> Factor:
    return Whole(by_record(values.reshape(*values.shape[:2], -1).sum(2), 1).sum(1))
