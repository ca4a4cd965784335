"""The blind baseline: tell members from non-members by the records alone, never asking the model.

After Das et al., Blind Baselines Beat Membership Inference Attacks for Foundation Models.
"""

import numpy as np
import torch

from attacks.arrays import Floats, margin
from attacks.evidence import SUMMARY_COLUMNS, Evidence
from attacks.kernel import Scaler, feature_chunks, features_of, regress
from attacks.trees import cross_fitted_trees

ANCHORS_A_SIDE = 768
TREE_COLUMNS = 256
COMPONENTS = 24


def blind_scores(evidence: Evidence) -> list[Floats]:
    """Cross-fitted scores from three learners, of which `leaks.best_blind` takes the strongest.

    The kernel sees a faint difference spread over many features, and trees see a sharp one in a few. The third is
    how easy a record is for a classifier of our own, since a set that is easier is what fakes or hides a leak.
    """
    membership, ease = _kernel_scores(evidence)
    columns = np.column_stack([_narrow_features(evidence), evidence.pool.label, ease])
    return [membership, cross_fitted_trees(columns, evidence.pool, evidence.seed, folds=2, bins=32), ease, -ease]


def _kernel_scores(evidence: Evidence) -> tuple[Floats, Floats]:
    """One regression, on as many members as non-members, predicts both the side and the class."""
    pool = evidence.pool
    sides = [pool.anchors(side & pool.core, ANCHORS_A_SIDE, evidence.seed) for side in (pool.member, ~pool.member)]
    anchors = np.concatenate(sides)
    one_hot = pool.label[anchors, None] == np.arange(pool.label.max() + 1)
    predicted = regress(evidence, anchors, np.column_stack([pool.member[anchors], one_hot]).astype(float), ridge=1.0)
    # Scaled up, the classes' scores act as logits, whose margin is nearly the lead over the runner-up.
    ease = margin(10 * predicted[:, 1:], pool.label) if one_hot.shape[1] > 1 else np.zeros(len(pool))
    return predicted[:, 0], ease


def _narrow_features(evidence: Evidence) -> Floats:
    """The features as they are if there are few, or else their summary and principal components."""
    sample = features_of(evidence, evidence.pool.anchors(evidence.pool.core, 1024, evidence.seed))
    scaler = Scaler.fit(sample)
    if len(scaler.varying) <= TREE_COLUMNS:
        kept = np.union1d(np.arange(SUMMARY_COLUMNS), scaler.varying.cpu().numpy())
        return np.concatenate([features[:, kept].cpu().numpy() for _, features in feature_chunks(evidence)])
    scaled = scaler(sample)
    # A few rounds of subspace iteration, from a start that is seeded without touching the global generator.
    start = np.random.default_rng(evidence.seed).standard_normal((scaled.shape[1], COMPONENTS), dtype=np.float32)
    axes = torch.as_tensor(start, device=sample.device)
    for _ in range(4):
        axes = torch.linalg.qr(scaled.T @ (scaled @ axes)).Q
    chunks = (
        torch.cat([features[:, :SUMMARY_COLUMNS], scaler(features) @ axes], dim=1).cpu().numpy()
        for _, features in feature_chunks(evidence)
    )
    return np.concatenate(list(chunks))
