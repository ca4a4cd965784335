"""Untrained weights for a network that is known only by its trained ones."""

import torch
from torch import Tensor

from attacks.gradients.tracing import Trace
from attacks.network import Network

CONSTANT = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}


def untrained(network: Network, example: Tensor, seed: int) -> Network:
    """Each layer starts as torch's own would. A parameter of no known layer starts by its shape."""
    generator = torch.Generator().manual_seed(seed)
    with torch.enable_grad(), Trace(network.tensors, len(example)) as trace:
        network(example)

    def uniform(like: Tensor, fan_in: int) -> Tensor:
        return ((2 * torch.rand(like.shape, generator=generator) - 1) / max(fan_in, 1) ** 0.5).to(like)

    fresh = {
        name: uniform(weight, weight[0].numel()) if weight.ndim > 1 else torch.full_like(weight, weight.mean().item())
        for name, weight in network.parameters.items()
    }
    for call in trace.calls:
        for role, name in call.names.items():
            tensor, kind = network.tensors[name], call.layer.kind
            if kind == "norm":
                fresh[name] = torch.full_like(tensor, CONSTANT[role])
            elif name not in network.parameters:
                continue
            elif kind == "embedding":
                fresh[name] = (torch.randn(tensor.shape, generator=generator) * tensor.std().item()).to(tensor)
            else:
                fresh[name] = uniform(tensor, call.arguments["weight"][0].numel())
    return network.holding(fresh)
