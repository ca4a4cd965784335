"""A graph of operators over named tensors, and the interpreter that runs it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

_RESHAPES = ("squeeze", "unsqueeze", "view", "reshape", "flatten", "select")


@dataclass(frozen=True)
class Ref:
    """An argument that is an earlier value of the graph."""

    name: str


@dataclass(frozen=True)
class Node:
    target: str
    """Such as `torch.ops.aten.linear.default`."""
    operator: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    result: Any
    """A `Ref`, or lists of them in the shape of what the operator returns. None discards a value."""
    named: dict[str, Any]
    """Every argument by its name in the operator's schema."""

    @property
    def name(self) -> str:
        """Such as `linear`."""
        return self.target.split(".")[-2]


@dataclass(frozen=True)
class Program:
    nodes: list[Node]
    tensors: dict[str, Tensor]
    """Parameters, buffers and constants, by their names in the model. Tied weights appear once."""
    parameters: list[str]
    """The names of the tensors that training changes."""
    state: list[str]
    """The parameters and the buffers that a `state_dict` holds."""
    aliases: dict[str, str]
    """For each name in the model, the name in `tensors` that it shares."""
    bindings: dict[str, str]
    """For each value that the graph starts from, its name in `tensors`."""
    input: str
    output: str
    further: Sequence[str] = ()
    """The inputs after the first. Only a denoiser has any."""

    def __call__(
        self, batch: Tensor, tensors: Mapping[str, Tensor] | None = None, further: Sequence[Tensor] = ()
    ) -> Tensor:
        """A pure function of `tensors`, so that autograd and `torch.func` both work through it."""
        weights = self.tensors if tensors is None else {**self.tensors, **tensors}
        values: dict[str, Any] = {value: weights[name] for value, name in self.bindings.items()}
        values |= zip((self.input, *self.further), (batch, *further), strict=True)
        for node, spent in zip(self.nodes, self._spent, strict=True):
            kwargs = node.kwargs and {name: _fill(argument, values) for name, argument in node.kwargs.items()}
            _bind(node.result, node.operator(*_fill(node.args, values), **kwargs), values)
            for name in spent:
                del values[name]
        return values[self.output]

    def last_computed(self) -> Node | None:
        """The node whose result is the output, but for its shape."""
        value = Ref(self.output)
        for node in reversed(self.nodes):
            if node.result == value:
                if node.name not in _RESHAPES:
                    return node
                value = node.args[0]
        return None

    @cached_property
    def _spent(self) -> list[list[str]]:
        """For each node, the values that no later node needs. Dropping them bounds the memory."""
        last_use = {
            name: position
            for position, node in enumerate(self.nodes)
            for name in references([node.args, list(node.kwargs.values()), node.result])
        }
        spent: list[list[str]] = [[] for _ in self.nodes]
        for name, position in last_use.items():
            if name != self.output:
                spent[position].append(name)
        return spent


def references(argument: Any) -> Iterator[str]:
    if isinstance(argument, Ref):
        yield argument.name
    elif isinstance(argument, list):
        for item in argument:
            yield from references(item)


def _fill(argument: Any, values: dict[str, Any]) -> Any:
    if isinstance(argument, Ref):
        return values[argument.name]
    return [_fill(item, values) for item in argument] if isinstance(argument, list) else argument


def _bind(result: Any, value: Any, values: dict[str, Any]) -> None:
    if isinstance(result, Ref):
        values[result.name] = value
    elif result is not None:
        for part, item in zip(result, value, strict=True):
            _bind(part, item, values)
