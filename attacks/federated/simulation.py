"""FedAvg, with room for an attacker to alter what is sent and what is uploaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from attacks.arrays import Ints
from attacks.corpus import Corpus
from attacks.network import Network
from attacks.references.descent import train
from attacks.references.optimiser import rate_at
from seepage.schemas.recipes import Training


@dataclass(frozen=True)
class Federation:
    corpus: Corpus
    clients: Sequence[Ints]
    """Each one's records."""
    training: Training
    """Its epochs and schedule span all the rounds. An optimiser starts afresh in each."""
    local_epochs: int
    seed: int

    @property
    def rounds(self) -> int:
        return max(self.training.epochs // self.local_epochs, 1)

    @property
    def shares(self) -> list[float]:
        return [len(own) / sum(map(len, self.clients)) for own in self.clients]

    def uploads(self, number: int, sent: Sequence[Network]) -> list[Network]:
        """What each client returns in a round, from 1, for what it was sent."""
        rate = rate_at(self.training, (number - 0.5) * self.local_epochs)
        constant = {"schedule": "constant", "warmup_epochs": 0, "learning_rate": rate, "epochs": self.local_epochs}
        local, seed = self.training.model_copy(update=constant), (self.seed * 2**16 + number) * 2**12
        return [
            train([network], self.corpus, [own], local, seed + client)[0]
            for client, (network, own) in enumerate(zip(sent, self.clients, strict=True))
        ]

    def average(self, uploads: Sequence[Network]) -> Network:
        names = [name for name, tensor in uploads[0].tensors.items() if tensor.is_floating_point()]
        stacks = {name: torch.stack([upload.tensors[name] for upload in uploads], -1) for name in names}
        return uploads[0].holding({name: stack @ stack.new_tensor(self.shares) for name, stack in stacks.items()})

    def run(
        self,
        network: Network,
        rounds: range,
        on_round: Callable[[int, Network, list[Network], Network], None] | None = None,
    ) -> Network:
        """Honest rounds. `on_round` is shown the number, what was sent, the uploads and their average."""
        for number in rounds:
            uploads = self.uploads(number, [network] * len(self.clients))
            sent, network = network, self.average(uploads)
            if on_round is not None:
                on_round(number, sent, uploads, network)
        return network
