"""Watch a recorded federated run: as the server, which sees each upload, or as a participant, which sees averages."""

import re
from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field

from attacks.arrays import Floats, Ints
from attacks.catalogue import Scores, attack
from attacks.evidence import AttackFailedError, Evidence
from attacks.federated.options import FederatedOptions, View
from attacks.federated.rounds import Run, Watched, spread_over
from attacks.gradients.options import WHITE_BOX_PAPER
from attacks.grading.roc import Roc
from attacks.situation import Situation
from seepage.errors import InputError, listing

EVERYONE = "all clients"


class PassiveOptions(FederatedOptions):
    view: View | None = None
    """By default the server's, if the run has the clients' uploads."""
    rounds: str | None = Field(
        None, pattern=r"^\d{1,9}(-\d{1,9})?(\+\d{1,9}(-\d{1,9})?){0,99}$", coerce_numbers_to_str=True
    )
    """Which to choose from, as in `5+10+100-300`. By default all that were recorded."""
    most_rounds: int = Field(5, ge=1, le=1000)
    """How many of those to watch for each client, evenly spaced."""

    def resolve(self, situation: Situation) -> Self:
        if self.view == "server":
            situation.require("uploads")
        if not any(map(self.allows, situation.rounds)):
            raise InputError(f"The run has none of those `rounds`. It has {listing(situation.rounds, 20)}.")
        view = self.view or ("server" if "uploads" in situation.has else "participant")
        return super().resolve(situation).model_copy(update={"view": view})

    def allows(self, number: int) -> bool:
        spans = re.findall(r"(\d+)(?:-(\d+))?", self.rounds or "")
        return not spans or any(int(first) <= number <= int(last or first) for first, last in spans)

    def watched(self, rounds: Mapping[int, Watched]) -> dict[int, Watched]:
        return {number: rounds[number] for number in spread_over(sorted(filter(self.allows, rounds)), self.most_rounds)}


@attack("federated-passive", paper=WHITE_BOX_PAPER, access="weights", needs=("true-labels", "rounds"))
def federated_passive(evidence: Evidence, options: PassiveOptions) -> Scores:
    """Each round's change is a sum of its records' gradients. The score adds up the evidence of several rounds."""
    from attacks.federated.scoring import Watch, by_network, by_round

    pool = evidence.pool
    looked_for = _whom_to_watch(evidence, evidence.signals.run(), options)
    watches = {client: Watch(index, rounds) for client, (index, rounds) in looked_for.items()}
    details = {"rounds": sorted({number for watch in watches.values() for number in watch.rounds})}
    if options.scorer == "network":
        if sum(len(watch.index) for watch in watches.values()) > len(pool):
            raise AttackFailedError("The network must know each member's client. Name it as the `group` of `members`.")
        return Scores(by_network(evidence, list(watches.values()), np.ones(len(pool), dtype=bool), options), details)

    values, clients = np.full(len(pool), -np.inf), {}
    for client, watch in watches.items():
        rounds = by_round(evidence, watch, options)
        values[watch.index] = np.maximum(values[watch.index], np.sum(list(rounds.values()), axis=0))
        clients[client] = {str(number): _auc(scores, pool.member[watch.index]) for number, scores in rounds.items()}
    return Scores(values, {**details, "auc_by_client_and_round": clients})


def _whom_to_watch(evidence: Evidence, run: Run, options: PassiveOptions) -> dict[str, tuple[Ints, dict[int, Watched]]]:
    """The server looks for a record in the uploads of the client that its `group` names, or else in everyone's."""
    group, everyone = evidence.pool.group, np.arange(len(evidence.pool))
    uploads = {client: found for client, rounds in run.uploads.items() if (found := options.watched(rounds))}
    if options.view == "participant" or not uploads:
        return {EVERYONE: (everyone, options.watched(run.aggregates))}
    named = np.isin(group, list(run.uploads))
    if not named.all():
        return {client: (everyone, rounds) for client, rounds in uploads.items()}
    watches = {client: (np.flatnonzero(group == client), rounds) for client, rounds in uploads.items()}
    watches["other clients"] = np.flatnonzero(~np.isin(group, list(uploads))), options.watched(run.aggregates)
    return {client: watch for client, watch in watches.items() if len(watch[0])}


def _auc(scores: Floats, member: np.ndarray) -> float | None:
    return round(Roc.of(scores, member).auc().value, 4) if 0 < member.sum() < len(member) else None
