"""Watch a forward pass, and note each layer that a parameter is given to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from attacks.gradients.layers import LAYERS, Layer
from attacks.network import Tensors
from attacks.products import FrozenLinear, pays


@dataclass(frozen=True)
class Call:
    layer: Layer
    arguments: dict[str, Any]
    names: dict[str, str]
    """For each argument that is a watched tensor, its name."""
    output: GradientEdge
    """Where the signal arrives, even if a later operator overwrites the output."""
    values: int


class Trace(TorchFunctionMode):
    """It sees the operators of an exported graph and the functions that modules call alike."""

    def __init__(self, watched: Tensors, records: int) -> None:
        super().__init__()
        self._records = records
        self._names = {id(tensor): name for name, tensor in watched.items()}
        self.calls: list[Call] = []
        self.used_otherwise: set[str] = set()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (layer := LAYERS.get(function)) is None:
            result = function(*args, **kwargs)
            if isinstance(result, Tensor | tuple | list) and any(_tensors([result])):
                self.used_otherwise.update(self._watched([*args, *kwargs.values()]))
            return result
        arguments = dict(zip(layer.arguments, args, strict=False)) | kwargs
        names = {role: self._names[id(value)] for role, value in arguments.items() if id(value) in self._names}
        if (
            layer.arguments == ("input", "weight", "bias")
            and "weight" in names
            and pays(arguments["input"], arguments["weight"])
        ):
            result = FrozenLinear.apply(arguments["input"], arguments["weight"], arguments.get("bias"))
        else:
            result = function(*args, **kwargs)
        if "input" in names:
            self.used_otherwise.add(names.pop("input"))
        if names and layer.kind == "embedding" and result.ndim == 3 and len(result) == 1:
            # Positions are looked up once for a whole batch, which would merge the records' signals.
            result = result.expand(self._records, -1, -1)
            arguments["input"] = arguments["input"].expand(self._records, -1)
        if names:
            arguments["input"] = arguments["input"].detach()
            # Changing a leaf in place is an error, and changing a view would lead the signal round its edge.
            if not result.requires_grad or result._is_view():
                result = result.requires_grad_().clone()
            self.calls.append(Call(layer, arguments, names, get_gradient_edge(result), result.numel()))
        return result

    def _watched(self, values: Sequence[Any]) -> Iterator[str]:
        return (self._names[key] for key in _tensors(values) if key in self._names)


def _tensors(values: Sequence[Any]) -> Iterator[int]:
    """The identities of the tensors among nested lists."""
    for value in values:
        if isinstance(value, Tensor):
            yield id(value)
        elif isinstance(value, tuple | list):
            yield from _tensors(value)
