from attacks.arrays import pick
from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence


@attack(
    "loss",
    paper="Yeom et al., Privacy Risk in Machine Learning: Analyzing the Connection to Overfitting",
    needs=("true-labels",),
)
def loss(evidence: Evidence, options: Options) -> Scores:
    """Members have a lower loss. The score is the log-probability of the true class."""
    return Scores(pick(evidence.log_probs, evidence.pool.label))
