"""A stand-in for a GPU. It computes on the processor, but refuses what CUDA refuses: mixing devices, and NumPy.

It shows that each tensor is put where it belongs, and nothing about CUDA's own kernels or speed.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten, CUDA, CPU = torch.ops.aten, torch.device("cuda"), torch.device("cpu")
# These take an index or a source from the host.
LENIENT = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_, aten.copy_)
# What an operator makes out of nothing, inside another operator, goes with whatever it meets.
EITHER = "either"


def storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def place(tensor):
    return getattr(storage(tensor), "place", CPU)


def placed(result, where):
    for tensor in tensors(result):
        storage(tensor).place = where
    return result


def tensors(*values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor) and value.layout != torch.sparse_csr]


def is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        given = tensors(args, kwargs)
        given = given[:1] if operator.overloadpacket in LENIENT and place(given[0]) == CUDA else given
        given = given[:1] if operator.overloadpacket is aten.copy_ else given
        places = {place(tensor) for tensor in given if tensor.ndim or place(tensor) == CUDA}
        if {CPU, CUDA} <= places:
            raise AssertionError(f"{operator} was given tensors on two devices")
        return placed(operator(*args, **kwargs or {}), CUDA if CUDA in places else CPU if CPU in places else EITHER)


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        there = bool(args) and isinstance(args[0], Tensor) and place(args[0]) == CUDA
        if name == "__get__" and there and (asked := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[asked]
        if name in ("numpy", "__array__") and there and not kwargs.get("force"):
            raise AssertionError("NumPy was given a tensor on the device")
        wanted = CUDA if any(map(is_cuda, (*args, kwargs.get("device")))) else None
        if name == "new_tensor" or (name == "to" and tensors(args[1:2])):
            wanted = CUDA if place(args[name == "to"]) == CUDA else CPU
        elif name == "cpu" or (not wanted and (kwargs.get("device") or not tensors(args, kwargs))):
            wanted = CPU
        if wanted == CUDA and kwargs.get("generator"):
            raise AssertionError(f"{name} was given the host's generator for the device")
        args, kwargs = tree_map(lambda value: CPU if is_cuda(value) else value, (args, kwargs))
        result = function(*args, **kwargs)
        if name == "_parse_to":
            return (wanted or result[0], *result[1:])
        if wanted and isinstance(result, Tensor) and place(result) != wanted:
            return placed(result.clone() if name in ("to", "cpu", "as_tensor") else result, wanted)
        return result


@contextmanager
def second_device():
    with (
        mock.patch("torch.cuda.is_bf16_supported", return_value=False),
        mock.patch("torch.random.fork_rng", lambda devices, fork=torch.random.fork_rng: fork([])),
        mock.patch("torch.autocast", lambda device, *args, cast=torch.autocast, **more: cast("cpu", *args, **more)),
        Operators(),
        Functions(),
    ):
        yield
