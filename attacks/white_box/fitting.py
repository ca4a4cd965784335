"""Fit the attack network: to known members, or to rebuild a few telling figures with no membership at all."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import torch
from sklearn.cluster import SpectralClustering
from torch import Tensor, nn

from attacks.arrays import Floats, Ints, Mask, scramble
from attacks.evidence import AttackFailedError
from attacks.network import seeded
from attacks.pool import Draw, Pool
from attacks.references.optimiser import Optimiser
from attacks.white_box.features import Features
from attacks.white_box.model import SIZES, AttackNetwork, Size
from attacks.white_box.options import NetworkOptions
from seepage.schemas.recipes import Training

PUBLISHED_EPOCHS, CHECKS, VALIDATION_SHARE = 100, 20, 0.2
MOST_CLUSTERED = 1000
BATCH = 1024


def size_of(options: NetworkOptions, device: str) -> Size:
    return SIZES[options.size or ("small" if device == "cpu" else "medium")]


class Fitter:
    def __init__(self, features: Features, pool: Pool, options: NetworkOptions, seed: int) -> None:
        """`features` are scaled in place."""
        self._features, self._pool, self._options, self._seed = features, pool, options, seed
        self._device = features["loss", ""].device
        self._size = size_of(options, self._device.type)
        self._figures = _telling_figures(features)
        for (kind, _), values in features.items():
            axes = (0, 1) if kind == "loss" else tuple(range(values.ndim))
            values /= values.square().mean(axes, keepdim=True).sqrt().clamp(min=1e-20)
        # Training goes by this order, so that the rows' own does not matter.
        self._order = np.argsort(scramble(pool.fingerprint, seed, Draw.BLOCK), kind="stable")

    def cross_fitted(self, positive: Mask, among: Mask) -> Floats:
        """Logits for the records of `among`, each from a network that saw only the other half. The rest get 0."""
        half, scores = self._pool.halves(self._seed), np.zeros(len(positive))
        held = scramble(self._pool.unit, self._seed, Draw.VALIDATION) < np.uint64(VALIDATION_SHARE * 2**64)
        for graded in (half, ~half):
            known = among & ~graded
            sides = [[self._in_order(known & part & side) for side in (positive, ~positive)] for part in (~held, held)]
            if not all(len(side) for pair in sides for side in pair):
                raise AttackFailedError(
                    "There are too few records to train its network. Give at least 50 of each side."
                )
            index = np.flatnonzero(among & graded)
            scores[index] = self._scores(self._supervised(*sides), index)
        return scores

    def unsupervised(self) -> Floats:
        """Codes, measured from the cut between two spectral clusters, toward the one with the smaller gradients."""
        with seeded(self._seed, self._device):
            network = self._network()
            decoder = nn.Sequential(nn.Linear(1, 64), nn.ReLU(), nn.Linear(64, self._figures.shape[1])).to(self._device)

            def loss(index: Tensor) -> Tensor:
                return (decoder(network(self._take(index))[:, None]) - self._figures[index]).square().mean()

            for _ in self._descend(nn.ModuleList([network, decoder]), loss, [self._order]):
                pass
        codes, sample = self._scores(network, np.arange(len(self._order))), self._order[:MOST_CLUSTERED]
        if codes[sample].std() < 1e-9:
            return np.zeros(len(codes))
        codes /= codes[sample].std()
        # A graph of neighbours cuts between the two crowds, where one of distances would cut off a few outliers.
        clustering = SpectralClustering(
            2, affinity="nearest_neighbors", n_neighbors=max(len(sample) // 5, 2), random_state=self._seed
        )
        cluster = clustering.fit_predict(codes[sample, None]).astype(bool)
        low, high = sorted((sample[cluster], sample[~cluster]), key=lambda part: codes[part].mean())
        cut, norms = (codes[low].max() + codes[high].min()) / 2, self._figures[:, -1].cpu().numpy()
        return codes - cut if norms[high].mean() < norms[low].mean() else cut - codes

    def _supervised(self, training: list[Ints], validation: list[Ints]) -> AttackNetwork:
        """The paper keeps the epoch that is best on its test records. This keeps the best on held-out ones."""
        with seeded(self._seed, self._device):
            network = self._network()

            def loss(index: Tensor) -> Tensor:
                truth = torch.arange(len(index), device=self._device) < len(index) // 2
                return (network(self._take(index)).sigmoid() - truth.float()).square().mean()

            least, best = np.inf, network.state_dict()
            for _ in self._descend(network, loss, training):
                inside, outside = (
                    torch.as_tensor(self._scores(network, side[:BATCH])).sigmoid() for side in validation
                )
                if (error := float((1 - inside).square().mean() + outside.square().mean())) < least:
                    least, best = error, copy.deepcopy(network.state_dict())
        network.load_state_dict(best)
        return network

    def _descend(self, model: nn.Module, loss: Callable[[Tensor], Tensor], sides: list[Ints]) -> Iterator[None]:
        """Each batch has as many records of each side. It pauses `CHECKS` times."""
        size, weights = self._size, list(model.parameters())
        epochs = self._options.epochs or (None if size.steps else PUBLISHED_EPOCHS)
        steps = -(-epochs * sum(map(len, sides)) // size.batch) if epochs else size.steps or 0
        optimiser = Optimiser(weights, Training(optimizer="adam", learning_rate=1, epochs=1, batch_size=1))
        for stretch in np.array_split(np.arange(steps), min(CHECKS, steps)):
            model.train()
            for _ in stretch:
                drawn = [torch.as_tensor(side)[torch.randint(len(side), (size.batch // len(sides),))] for side in sides]
                optimiser.step(
                    torch.autograd.grad(loss(torch.cat(drawn).to(self._device)), weights), size.learning_rate
                )
            yield

    def _network(self) -> AttackNetwork:
        return AttackNetwork(self._features, self._options.features.split("+"), self._size).to(self._device)

    def _scores(self, network: AttackNetwork, index: Ints) -> Floats:
        network.eval()
        with torch.no_grad():
            batches = torch.as_tensor(index, device=self._device).split(self._size.batch * 4)
            return torch.cat([network(self._take(batch)) for batch in batches]).double().cpu().numpy()

    def _take(self, index: Tensor) -> Features:
        return {key: values.index_select(0, index) for key, values in self._features.items()}

    def _in_order(self, chosen: Mask) -> Ints:
        return self._order[chosen[self._order]]


def _telling_figures(features: Features) -> Tensor:
    """Under the last snapshot, standardised: loss, correctness, confidence, entropy, and last the gradient's norm."""
    output, label = features["output", ""][:, -1], features["label", ""][:, -1]
    correct, entropy = (output.argmax(1) == label.argmax(1)).float(), torch.special.entr(output).sum(1)
    columns = features["loss", ""][:, -1, 1], correct, (output * label).sum(1), entropy, features["norm", ""][:, -1, 0]
    figures = torch.stack(columns, 1)
    return (figures - figures.mean(0)) / figures.std(0).clamp(min=1e-12)
