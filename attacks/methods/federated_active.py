"""Rehearse an attacker who tampers with the last rounds, in a simulation of the owner's own federation."""

from contextlib import suppress
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from attacks.arrays import Floats, Ints, Mask, scramble
from attacks.catalogue import Scores, attack
from attacks.evidence import AttackFailedError, Evidence
from attacks.federated.options import FederatedOptions, View
from attacks.gradients.options import WHITE_BOX_PAPER
from attacks.grading.likeness import TOLERANCE
from attacks.grading.roc import Roc
from attacks.grading.slices import same_class_mix
from attacks.pool import Draw
from seepage.errors import InputError, listing
from seepage.schemas.base import Text

if TYPE_CHECKING:
    from attacks.federated.simulation import Federation
    from attacks.network import Network

# A step as long as an honest update, all of it uphill, wrecks a model.
RATES = (0.03, 0.1, 0.3)


class ActiveOptions(FederatedOptions):
    view: View = "server"
    tactic: Literal["none", "ascent", "isolation", "both"] | None = None
    """By default all that the view allows. `none` only watches, for comparison."""
    victim: Text | None = Field(None, coerce_numbers_to_str=True)
    """The client that is attacked. By default the largest."""
    targets: int = Field(500, ge=10)
    """The most records of the victim that are attacked, and as many non-members."""
    attacked_rounds: int = Field(5, ge=1, le=1000)
    rate: PositiveFloat | None = None
    """The length of an ascent step, in honest updates of the victim. By default the best of three on other records."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.view == "participant" and self.tactic in ("isolation", "both"):
            raise ValueError("Only the server can isolate a client")
        self.tactic = self.tactic or ("both" if self.view == "server" else "ascent")
        return self


@attack(
    "federated-active",
    paper=WHITE_BOX_PAPER,
    access="training",
    needs=("true-labels", "federation"),
    on_request="It simulates the whole training. Name it to run it.",
)
def federated_active(evidence: Evidence, options: ActiveOptions) -> Scores:
    """An attacker who raises records' loss sees the victim bring its own back down. The score is that evidence."""
    from attacks.federated.scoring import Watch, by_network, by_round
    from attacks.federated.tampering import Tampering, distance

    pool = evidence.pool
    federation, names, victim = _federation(evidence, options)
    own = np.flatnonzero(np.isin(evidence.positions, federation.clients[victim]))
    candidates = np.sort(np.r_[own, same_class_mix(pool, own, ~pool.member, evidence.seed)])
    rounds = range(max(federation.rounds - options.attacked_rounds, 0) + 1, federation.rounds + 1)
    start, strides = _before_the_attack(evidence, federation, rounds), list[float]()
    honest = federation.run(start, rounds, lambda _, sent, uploads, __: strides.append(distance(sent, uploads[victim])))

    def rehearse(targets: Mask, rate: float) -> tuple[Floats, "Network"]:
        isolates = options.tactic in ("isolation", "both")
        tampering = Tampering(options.view, victim, isolates, evidence.positions[targets], rate, strides[0])
        watched, final = tampering.play(federation, start, rounds)
        if options.scorer == "network":
            return by_network(evidence, [Watch(candidates, watched)], targets, options, sent_too=True), final
        scores = np.zeros(len(pool))
        scores[candidates] = np.sum(list(by_round(evidence, Watch(candidates, watched), options).values()), axis=0)
        return scores, final

    ascends = options.tactic in ("ascent", "both")
    piloted = ascends and options.rate is None
    graded, pilot = _targets(evidence, candidates, options.targets, piloted=piloted)
    tried: dict[float, float] = {}
    for candidate in RATES if piloted else ():
        # A rate that wrecks the training is of no use.
        with suppress(AttackFailedError):
            tried[candidate] = Roc.of(rehearse(pilot, candidate)[0][pilot], pool.member[pilot]).auc().value
    rate = max(tried, key=tried.__getitem__, default=options.rate or RATES[0]) if ascends else 0
    scores, final = rehearse(graded, rate)

    # Ascent spoils its own targets most, so the cost is measured on the other non-members where there are enough.
    others = ~pool.member & ~graded
    judged = evidence.positions[others if others.sum() >= 100 else ~pool.member]
    corpus, labels = evidence.signals.corpus(), evidence.whole.label[judged]
    answers = corpus.log_probs(honest, None, judged), corpus.log_probs(final, None, judged)
    without, under = (float((log_probs.argmax(axis=1) == labels).mean()) for log_probs in answers)
    real = float((evidence.signals.log_probs(evidence.latest, judged)[0].argmax(axis=1) == labels).mean())
    if without < real - TOLERANCE - 2 * (0.5 / len(judged)) ** 0.5:
        raise AttackFailedError(
            f"The simulated federation reaches an accuracy of {without:.2f}, against the model's {real:.2f}. "
            "Correct the `recipe`."
        )
    accuracy = {"of_the_model": real, "simulated": without, "under_attack": under, "cost": without - under}
    details = {"victim": names[victim], "rate": rate, "auc_by_rate_on_other_records": tried, "model_accuracy": accuracy}
    return Scores(scores, details, graded=graded)


def _federation(evidence: Evidence, options: ActiveOptions) -> tuple["Federation", list[str], int]:
    """With its clients' names, and the victim's place. Clients are the members' groups, or else a random split."""
    from attacks.federated.simulation import Federation

    learner, pool = evidence.signals.learner(), evidence.pool
    settings = learner.recipe.federation
    assert settings is not None
    members = np.flatnonzero(pool.member)
    members = members[np.argsort(pool.fingerprint[members], kind="stable")]
    group = pool.group[members]
    if settings.clients is not None:
        group = (scramble(pool.unit[members], evidence.seed, Draw.CLIENT) % np.uint64(settings.clients) + 1).astype(str)
    names = np.unique(group).tolist()
    if len(names) < 2 or (options.victim or names[0]) not in names:
        raise InputError(
            f"The federation's clients are {listing(names)}. It needs at least two, with the `victim` among them. "
            "Name each member's client as its `group`, or give the recipe's `federation.clients`."
        )
    clients = [evidence.positions[members[group == name]] for name in names]
    victim = names.index(options.victim) if options.victim else int(np.argmax([len(own) for own in clients]))
    return Federation(learner.corpus, clients, learner.recipe, settings.local_epochs, evidence.seed), names, victim


def _before_the_attack(evidence: Evidence, federation: "Federation", rounds: range) -> "Network":
    """The honest rounds are most of the work, and every tactic shares them."""
    learner = evidence.signals.learner()

    def simulate() -> Floats:
        return federation.run(learner.start(evidence.seed), range(1, rounds.start)).flattened()

    return learner.target.unflattened(
        evidence.signals.remembered(["federation", rounds.start, evidence.seed], simulate)
    )


def _targets(evidence: Evidence, candidates: Ints, most: int, *, piloted: bool) -> tuple[Mask, Mask]:
    """The records to grade, and if a rate must be chosen, as many others from other subjects."""
    pool, among = evidence.pool, np.isin(np.arange(len(evidence.pool)), candidates)
    sides = [pool.anchors(among & side, len(pool), evidence.seed) for side in (pool.member, ~pool.member)]
    count = min(most, min(map(len, sides)) // (2 if piloted else 1))
    if count < 5:
        raise AttackFailedError("The victim has too few records, or too few non-members share its classes.")
    graded, pilot = (
        np.isin(np.arange(len(pool)), np.r_[*(side[at : at + count] for side in sides)]) for at in (0, count)
    )
    return graded, pilot
