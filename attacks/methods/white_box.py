"""The paper's attack network, with and without known members, on one model or on the two ends of a fine-tuning."""

from typing import TYPE_CHECKING, Any

import numpy as np

from attacks.arrays import Ints
from attacks.catalogue import Scores, attack
from attacks.evidence import Evidence, UnavailableError
from attacks.gradients.options import WHITE_BOX_PAPER
from attacks.grading.evaluate import headline_figures
from attacks.white_box.options import NetworkOptions

if TYPE_CHECKING:
    from attacks.network import Network
    from attacks.white_box.fitting import Fitter

SLOW = "It trains a network of its own, and `gradient-attribution` finds more in less time. Name it to run it."


@attack(
    "white-box", paper=WHITE_BOX_PAPER, access="weights", needs=("true-labels",), cross_fitted=True, on_request=SLOW
)
def white_box(evidence: Evidence, options: NetworkOptions) -> Scores:
    """A network learns members' gradients, activations, output and loss from known ones. The score is its logit."""
    snapshots, pool = _snapshots(evidence), evidence.pool
    everyone = np.ones(len(pool), dtype=bool)
    values = _fitter(evidence, snapshots, evidence.positions, options).cross_fitted(pool.member, everyone)
    details: dict[str, Any] = {"snapshots": len(snapshots)}
    if len(snapshots) > 1 and len(pool) < len(evidence.whole):
        details["fine_tuning"] = _three_questions(evidence, snapshots, options)
    return Scores(values, details)


@attack("white-box-unsupervised", paper=WHITE_BOX_PAPER, access="weights", needs=("true-labels",), on_request=SLOW)
def white_box_unsupervised(evidence: Evidence, options: NetworkOptions) -> Scores:
    """With no known member, records are encoded and split in two. The score is the distance into the members' side."""
    values = _fitter(evidence, _snapshots(evidence), evidence.positions, options).unsupervised()
    member = evidence.pool.member
    accuracy = ((values[member] > 0).mean() + (values[~member] <= 0).mean()) / 2
    return Scores(values, {"cluster_accuracy": float(accuracy)})


def _snapshots(evidence: Evidence) -> list["Network"]:
    """The oldest version comes first, if it has the same network."""
    latest = evidence.signals.network(evidence.latest)
    try:
        oldest = evidence.signals.network(0)
    except UnavailableError:
        return [latest]
    alike = evidence.latest and len(latest.shared_with(oldest)) == len(latest.parameters)
    return [latest.holding(oldest.tensors), latest] if alike else [latest]


def _fitter(evidence: Evidence, snapshots: list["Network"], positions: Ints, options: NetworkOptions) -> "Fitter":
    from attacks.white_box.features import describe
    from attacks.white_box.fitting import Fitter, size_of

    widths, names = size_of(options, evidence.signals.device).widths, options.chosen(snapshots[-1].parameters)
    features = describe(snapshots, names, evidence.signals.corpus(), positions, widths)
    return Fitter(features, evidence.whole.take(positions), options, evidence.seed)


def _three_questions(evidence: Evidence, snapshots: list["Network"], options: NetworkOptions) -> dict[str, Any]:
    positions = evidence.whole.distinct()
    pool, fitter = evidence.whole.take(positions), _fitter(evidence, snapshots, positions, options)
    sets = {
        "earlier": pool.member & (pool.update < 0),
        "added": pool.member & (pool.update >= 0),
        "non_member": ~pool.member,
    }
    answers = {}
    for first, second in (("earlier", "added"), ("earlier", "non_member"), ("added", "non_member")):
        if sets[first].any():
            among = sets[first] | sets[second]
            scores = fitter.cross_fitted(sets[first], among)[among]
            answers[f"{first} or {second}"] = headline_figures(
                scores, sets[first][among], pool.take(among), evidence.seed
            )
    return answers
