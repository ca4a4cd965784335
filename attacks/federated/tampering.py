"""The paper's active attacks, played out in a simulated federation.

ascent      W <- W + gamma x the gradient of the targets' loss. The victim's training undoes it on its own records.
isolation   the server sends the victim its own last upload, in place of the average.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.functional import cross_entropy

from attacks.arrays import Ints
from attacks.evidence import AttackFailedError
from attacks.federated.options import View
from attacks.federated.rounds import Watched
from attacks.federated.simulation import Federation
from attacks.network import Network, Tensors

BATCH = 128


@dataclass(frozen=True)
class Tampering:
    view: View
    victim: int
    isolates: bool
    targets: Ints
    rate: float
    """The length of an ascent step, as a multiple of `stride`. 0 for none."""
    stride: float
    """The length of an honest update by the victim."""

    def play(self, federation: Federation, network: Network, rounds: range) -> tuple[dict[int, Watched], Network]:
        """What the attacker watches, and the model that the federation ends with."""
        watched, count, own = {}, len(federation.clients), network
        for number in rounds:
            sent = [network] * count
            if self.view == "server":
                sent[self.victim] = self._ascended(federation, own if self.isolates else network)
            elif self.rate:
                # A participant has moved the last average, by adding the step over its own share to its upload.
                sent = [network := self._ascended(federation, network)] * count
            uploads = federation.uploads(number, sent)
            own, network = uploads[self.victim], federation.average(uploads)
            if network.diverged:
                raise AttackFailedError("The simulated training diverged. Lower the attack's `rate`, or the recipe's.")
            watched[number] = partial(_pair, sent[self.victim], own if self.view == "server" else network)
        return dict(watched), network

    def _ascended(self, federation: Federation, network: Network) -> Network:
        if not self.rate:
            return network
        weights = {name: weight.detach().requires_grad_() for name, weight in network.parameters.items()}
        slope = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        for inputs, labels in federation.corpus.batches(self.targets, BATCH):
            loss = cross_entropy(network.holding(weights)(inputs), labels, reduction="sum")
            parts = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            slope = {name: total + part for (name, total), part in zip(slope.items(), parts, strict=True)}
        gamma = self.rate * self.stride / max(_length(slope), 1e-30)
        return network.holding({name: weight + gamma * slope[name] for name, weight in network.parameters.items()})


def distance(first: Network, second: Network) -> float:
    return _length({name: weight - second.parameters[name] for name, weight in first.parameters.items()})


def _length(tensors: Tensors) -> float:
    return float(torch.stack([tensor.norm() for tensor in tensors.values()]).norm())


def _pair(before: Network, after: Network) -> tuple[Network, Network]:
    return before, after
