"""ScoreDiff and ScoreRatio, over one update or a chain, negated so that a higher score means "member".

l_i   a record's loss under version i, or its offline LiRA score: 1 - Phi((margin - mean) / spread)
"""

from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy import special

from attacks.arrays import Floats, Ints, margin, pick
from attacks.catalogue import Demand, Scores, attack
from attacks.evidence import Evidence
from attacks.references.options import ReferenceOptions
from attacks.references.statistics import moments
from attacks.situation import Situation
from seepage.errors import InputError

PAPER = "Jagielski et al., How to Combine Membership-Inference Attacks on Multiple Updated Models"
Combination = Literal["diff", "ratio"]


class ScoreOptions(ReferenceOptions):
    score: Literal["loss", "lira"] = "loss"
    """`lira` needs reference models."""

    def resolve(self, situation: Situation) -> Self:
        if self.score == "loss" and self.references:
            raise InputError("`references` applies only with `score=lira`. Set that, or leave it out.")
        return super().resolve(situation) if self.score == "lira" else self

    @property
    def demand(self) -> Demand:
        return super().demand if self.score == "lira" else Demand()


class DiffOptions(ScoreOptions):
    transfer: bool | None = None
    """Whether to rehearse an update for the Transfer threshold. By default, if the service can."""

    def resolve(self, situation: Situation) -> Self:
        if self.transfer:
            situation.require("rehearsal")
        transfer = situation.offers_by_default("rehearsal") if self.transfer is None else self.transfer
        return super().resolve(situation).model_copy(update={"transfer": transfer})

    @property
    def demand(self) -> Demand:
        return super().demand | Demand(rehearsal=bool(self.transfer))


class _Damped(ScoreOptions):
    damping: float = Field(0.0005, gt=0, le=100)
    """The paper's c, which keeps a loss near 0 from swamping the ratio."""


class RatioOptions(DiffOptions, _Damped):
    pass


class ChainOptions(_Damped):
    combine: Combination = "ratio"

    @property
    def demand(self) -> Demand:
        return super().demand | Demand(whole_chain=True)


@attack("update-diff", paper=PAPER, needs=("true-labels", "updates"))
def update_diff(evidence: Evidence, options: DiffOptions) -> Scores:
    """An update lowers the loss of the records that it added. The score is the fall in loss."""
    return _single(evidence, options, None)


@attack("update-ratio", paper=PAPER, needs=("true-labels", "updates"))
def update_ratio(evidence: Evidence, options: RatioOptions) -> Scores:
    """An update shrinks the loss of the records that it added. The score is -(after + c) / (before + c)."""
    return _single(evidence, options, options.damping)


@attack("update-back-front", paper=PAPER, needs=("true-labels", "updates", "chain"))
def update_back_front(evidence: Evidence, options: ChainOptions) -> Scores:
    """The first and last versions of a chain show every update at once. The score is the gain between them."""
    ends = (evidence.latest, 0) if evidence.removal else (0, evidence.latest)
    return Scores(_chain_gain(evidence, options, ends), over_chain=True)


@attack("update-delta", paper=PAPER, needs=("true-labels", "updates", "chain"))
def update_delta(evidence: Evidence, options: ChainOptions) -> Scores:
    """A record gains most in the update that added it. The score is its best rank among each update's gains."""
    gains = np.column_stack([_chain_gain(evidence, options, evidence.pair(step)) for step in range(evidence.latest)])
    # Updates differ in how far they move the model, so their gains compare only as ranks.
    ranks = [np.searchsorted(np.sort(column), column, side="right") / len(column) for column in gains.T]
    return Scores(np.max(ranks, axis=0), by_update=gains, over_chain=True)


def _single(evidence: Evidence, options: DiffOptions, damping: float | None) -> Scores:
    values = _gain(evidence, options, evidence.positions, evidence.around_update, damping)
    if not options.transfer:
        return Scores(values)
    try:
        shadow = evidence.signals.rehearsal()
    except Exception as error:  # The scores are sound without it, and no verdict rests on a threshold.
        return Scores(values, {"no_transfer": f"The update could not be rehearsed. {error}"[:500]})
    return Scores(values, rehearsed=(_gain(evidence, options, shadow.positions, shadow.answers, damping), shadow.added))


def _chain_gain(evidence: Evidence, options: ChainOptions, versions: tuple[int, int]) -> Floats:
    before, after = (evidence.signals.log_probs(version, evidence.positions)[0] for version in versions)
    damping = options.damping if options.combine == "ratio" else None
    return _gain(evidence, options, evidence.positions, (before, after), damping)


def _gain(
    evidence: Evidence, options: ScoreOptions, positions: Ints, answers: tuple[Floats, Floats], damping: float | None
) -> Floats:
    """ScoreRatio with this damping, or ScoreDiff without one."""
    labels = evidence.whole.label[positions]
    if options.score == "loss":
        before, after = (-pick(log_probs, labels) for log_probs in answers)
    else:
        references, _ = evidence.references(options, positions)
        outside = moments(references.margins[:, :, 0], ~references.inside)
        before, after = (
            special.ndtr((outside.mean - margin(log_probs, labels)) / outside.spread) for log_probs in answers
        )
    return before - after if damping is None else -(after + damping) / (before + damping)
