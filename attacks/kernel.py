"""Kernel ridge regression on records' features, in which no record is predicted from its own unit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attacks.arrays import Floats, Ints, find_sorted
from attacks.evidence import Evidence

CHUNK = 2048


@dataclass(frozen=True)
class Scaler:
    """Brings columns of any unit to one scale, on which a typical record has length 1."""

    varying: Tensor
    """The columns that are not constant. The others are dropped."""
    mean: Tensor
    spread: Tensor

    @classmethod
    def fit(cls, features: Tensor) -> "Scaler":
        features = features.double()
        mean = features.nanmean(dim=0).nan_to_num()
        spread = (features - mean).square().nanmean(dim=0).sqrt().nan_to_num()
        varying = (spread > 1e-6 * mean.abs().clamp(min=1e-6)).nonzero()[:, 0]
        return cls(varying, mean[varying].float(), spread[varying].float())

    def __call__(self, features: Tensor) -> Tensor:
        # Clamping keeps one wild value from deciding a record's every distance.
        spreads = (features[:, self.varying] - self.mean) / self.spread
        return spreads.nan_to_num_().clamp_(-6, 6) / max(len(self.varying), 1) ** 0.5


def feature_chunks(evidence: Evidence) -> Iterator[tuple[Ints, Tensor]]:
    for start in range(0, len(evidence.pool), CHUNK):
        index = np.arange(start, min(start + CHUNK, len(evidence.pool)))
        yield index, features_of(evidence, index)


def features_of(evidence: Evidence, index: Ints) -> Tensor:
    return torch.as_tensor(evidence.features(index), device=evidence.signals.device)


def regress(evidence: Evidence, anchors: Ints, targets: Floats, *, ridge: float) -> Floats:
    """Fit `targets` (anchors, outputs) and predict them for every record: (records, outputs).

    A record whose unit has an anchor j gets the exact prediction of the fit without that anchor:
    with P = (K + ridge I)^-1 and a = P targets, it is k a - (k P_j) a_j / P_jj.
    """
    pool, device = evidence.pool, evidence.signals.device
    anchors_by_unit = np.argsort(pool.unit[anchors])
    anchors, targets = anchors[anchors_by_unit], targets[anchors_by_unit]
    units = pool.unit[anchors]
    raw = features_of(evidence, anchors)
    scaler = Scaler.fit(raw)
    base = scaler(raw)

    def kernel(points: Tensor) -> Tensor:
        """Gaussian plus linear."""
        inner = points @ base.T
        squared_distance = points.square().sum(1, keepdim=True) + base.square().sum(1) - 2 * inner
        return squared_distance.mul_(-0.5).exp_().add_(inner)

    gram = kernel(base)
    gram.diagonal().add_(ridge)
    precision = torch.cholesky_inverse(torch.linalg.cholesky(gram.double()))
    centre = targets.mean(axis=0)
    weights = precision @ torch.as_tensor(targets - centre, device=device)
    removal = weights / precision.diagonal()[:, None]

    predictions = np.empty((len(pool), targets.shape[1]))
    for index, features in feature_chunks(evidence):
        similarity = kernel(scaler(features)).double()
        predicted = similarity @ weights
        anchor = find_sorted(units, pool.unit[index])
        related = np.flatnonzero(anchor >= 0)
        own = anchor[related]
        predicted[related] -= (similarity[related] * precision[own]).sum(1, keepdim=True) * removal[own]
        predictions[index] = predicted.cpu().numpy() + centre
    return predictions
