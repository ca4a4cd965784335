"""Score records by the rounds that an attacker watched: by attribution, or by the paper's stacked network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from attacks.arrays import Floats, Ints, Mask
from attacks.attribution.attributing import of_update
from attacks.attribution.changes import moved
from attacks.evidence import Evidence
from attacks.federated.options import FederatedOptions
from attacks.federated.rounds import Watched
from attacks.white_box.features import describe
from attacks.white_box.fitting import Fitter, size_of


@dataclass(frozen=True)
class Watch:
    """Some of the evidence's records, and the rounds in which the attacker looks for them."""

    index: Ints
    rounds: Mapping[int, Watched]


def by_round(evidence: Evidence, watch: Watch, options: FederatedOptions) -> dict[int, Floats]:
    """Each round's log-odds. Rounds are nearly independent evidence, so they add."""
    positions, corpus, found = evidence.positions[watch.index], evidence.signals.corpus(), dict[int, Floats]()
    for number, load in watch.rounds.items():
        before, after = load()
        found[number] = np.zeros(len(positions))
        # A client that diverged has uploaded nothing that its records could explain.
        if not (before.diverged or after.diverged) and moved(before, after):
            answers = corpus.log_probs(before, None, positions), corpus.log_probs(after, None, positions)
            everyone = np.ones(len(positions), dtype=bool)
            found[number] = of_update(evidence, positions, everyone, answers, (before, after), options)
    return found


def by_network(
    evidence: Evidence, watches: Sequence[Watch], graded: Mask, options: FederatedOptions, *, sent_too: bool = False
) -> Floats:
    """One network for all the watches, which must not overlap. One with fewer rounds repeats them.

    It is shown the weights after each round. With `sent_too` it sees those before as well, and so an ascent undone.
    """
    most, widths = max(len(watch.rounds) for watch in watches), size_of(options, evidence.signals.device).widths
    indices, described = [watch.index[graded[watch.index]] for watch in watches], []
    for watch, index in zip(watches, indices, strict=True):
        loaded = [load()[0 if sent_too else 1 :] for load in watch.rounds.values()]
        snapshots = [network for step in range(most) for network in loaded[step * len(loaded) // most]]
        names = options.chosen(snapshots[-1].parameters)
        described.append(describe(snapshots, names, evidence.signals.corpus(), evidence.positions[index], widths))
    features = {key: torch.cat([own.pop(key) for own in described]) for key in list(described[0])}
    pool, scores = evidence.pool.take(np.concatenate(indices)), np.zeros(len(graded))
    fitter = Fitter(features, pool, options, evidence.seed)
    scores[np.concatenate(indices)] = fitter.cross_fitted(pool.member, np.ones(len(pool), dtype=bool))
    return scores
