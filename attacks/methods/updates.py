"""ScoreDiff and ScoreRatio over the loss, negated so that a higher score means "member"."""

from pydantic import Field

from attacks.arrays import Floats, pick
from attacks.catalogue import Options, Scores, attack
from attacks.evidence import Evidence

PAPER = "Jagielski et al., How to Combine Membership-Inference Attacks on Multiple Updated Models"


class RatioOptions(Options):
    damping: float = Field(0.0005, gt=0, le=100)
    """The paper's c, which keeps a loss near 0 from swamping the ratio."""


def _losses(evidence: Evidence) -> tuple[Floats, Floats]:
    before, after = evidence.around_update
    return -pick(before, evidence.pool.label), -pick(after, evidence.pool.label)


@attack("update-diff", paper=PAPER, needs=("true-labels", "updates"))
def update_diff(evidence: Evidence, options: Options) -> Scores:
    """An update lowers the loss of the records that it added. The score is the fall in loss."""
    before, after = _losses(evidence)
    return Scores(before - after)


@attack("update-ratio", paper=PAPER, needs=("true-labels", "updates"))
def update_ratio(evidence: Evidence, options: RatioOptions) -> Scores:
    """An update shrinks the loss of the records that it added. The score is -(after + c) / (before + c)."""
    before, after = _losses(evidence)
    return Scores(-(after + options.damping) / (before + options.damping))
