"""An exported graph as a network to differentiate and train, though export fixed its mode and perhaps its batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import torch
from torch import Tensor

from attacks.evidence import UnavailableError
from attacks.network import Mode, Network, Tensors, as_logits
from models_registry.formats.pt2.archive import EXPORT, Signature
from models_registry.formats.pt2.program import Node, Program
from seepage.schemas.models import OutputKind

HALVES = (torch.float16, torch.bfloat16)


def as_network(program: Program, signature: Signature, output: OutputKind, *, mutates: bool) -> Network:
    tensors = {name: tensor.float() if tensor.dtype in HALVES else tensor for name, tensor in program.tensors.items()}
    program = replace(program, tensors={name: tensor.contiguous() for name, tensor in tensors.items()})
    dtype = torch.float32 if signature.dtype in HALVES else signature.dtype
    last = program.last_computed()
    # Probabilities saturate in float32, and their gradients with them, so the step that makes them is left out.
    if output == "probabilities" and last is not None and last.name in ("softmax", "_softmax", "sigmoid"):
        program, output = _changed(program, lambda node: _skipped(node) if node is last else node), "logits"
    if signature.least_batch == signature.most_batch:
        program = _freed(program, signature, dtype)
    modes = {mode: _changed(program, _in_mode(mode)) for mode in get_args(Mode)}

    def forward(inputs: Tensor, weights: Tensors, mode: Mode) -> Tensor:
        return as_logits(modes[mode](inputs.to(dtype, copy=mutates), weights), probabilities=output == "probabilities")

    state = {name: program.tensors[name] for name in program.state}
    parameters = {name: state.pop(name) for name in program.parameters if state[name].is_floating_point()}
    return Network(parameters, state, forward)


def _changed(program: Program, change: Callable[[Node], Node]) -> Program:
    return replace(program, nodes=list(map(change, program.nodes)))


def _skipped(node: Node) -> Node:
    return replace(node, operator=lambda scores, *_, **__: scores)


def _in_mode(mode: Mode) -> Callable[[Node], Node]:
    def switched(node: Node) -> Node:
        flag = "training" if mode == "train" and node.name == "batch_norm" else "train"
        if mode == "eval" or node.named.get(flag) is not False:
            return node
        if flag in node.kwargs:
            return replace(node, kwargs=node.kwargs | {flag: True})
        place = list(node.named).index(flag)
        return replace(node, args=[*node.args[:place], True, *node.args[place + 1 :]])

    return switched


def _freed(program: Program, signature: Signature, dtype: torch.dtype) -> Program:
    """Most graphs hold their batch size only where they reshape. The result is checked on another size."""
    size = signature.least_batch

    def reshape(values: Tensor, shape: list[int], *_: Any) -> Tensor:
        return values.reshape(len(values), *shape[1:])

    def freed(node: Node) -> Node:
        sized = node.name in ("view", "reshape", "_unsafe_view") and isinstance(node.args[1], list)
        return replace(node, operator=reshape) if sized and node.args[1][:1] == [size] else node

    free, generator = _changed(program, freed), torch.Generator().manual_seed(0)
    batch = (2 * torch.rand(size + 2, *signature.example_shape, generator=generator)).to(dtype)
    batch = batch.to(next(iter(program.tensors.values()), batch).device)
    try:
        if torch.allclose(free(batch.clone())[2:], program(batch[2:].clone()), rtol=1e-3, atol=1e-4):
            return free
    except RuntimeError:
        pass
    raise UnavailableError(f"The graph works only on batches of {size}. Export it for any size: {EXPORT}")
