import numpy as np

from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence


@attack("entropy", paper="Shokri et al., Membership Inference Attacks against Machine Learning Models")
def entropy(evidence: Evidence, options: Options) -> Scores:
    """Predictions for members are less spread out. The score is minus their entropy, in nats."""
    # Summing in sorted order keeps equal distributions tied, whichever class comes first.
    log_probs = np.sort(evidence.log_probs, axis=1)
    return Scores((np.exp(log_probs) * log_probs).sum(axis=1))
