from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence


@attack(
    "confidence",
    paper="Salem et al., ML-Leaks: Model and Data Independent Membership Inference Attacks and Defenses "
    "on Machine Learning Models",
)
def confidence(evidence: Evidence, options: Options) -> Scores:
    """The model is surer of members. The score is the log-probability of the top class."""
    return Scores(evidence.log_probs.max(axis=1))
