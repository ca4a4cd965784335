import numpy as np

from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence


@attack(
    "gap",
    paper="Choquette-Choo et al., Label-Only Membership Inference Attacks",
    access="labels",
    needs=("true-labels",),
)
def gap(evidence: Evidence, options: Options) -> Scores:
    """Members are more often classified correctly. The score is 1 if so, and otherwise 0."""
    return Scores((evidence.log_probs.argmax(axis=1) == evidence.pool.label).astype(np.float64))
