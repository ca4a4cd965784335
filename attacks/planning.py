"""Choose the attacks and their options, and foresee whether `pass` can be reached."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import reduce
from operator import or_

from pydantic import ValidationError

from attacks.catalogue import Attack, Demand, catalogue, planned
from attacks.grading.assurance import counts_under, doubts, unmet_requirements
from attacks.grading.roc import Roc, Sizes
from attacks.situation import LACKING, Situation
from seepage.errors import Fault, InputError, blaming, listing
from seepage.schemas.base import Access, within_access
from seepage.schemas.jobs import UPDATE_ROLES, AttackChoice, Omission, SetRole
from seepage.schemas.policies import Policy
from seepage.schemas.reports import Reason


def graded_role(attack: Attack, roles: Sequence[SetRole]) -> SetRole:
    """Without `members`, the added records are the only training records that any attack can look for."""
    if "member" in roles and "updates" not in attack.needs:
        return "member"
    return next(role for role in roles if role in UPDATE_ROLES)


def choose_attacks(
    wanted: Sequence[AttackChoice], situation: Situation, policy: Policy
) -> tuple[list[AttackChoice], list[Omission]]:
    """The attacks to run with every option filled in, and the reason for each of the others."""
    faults = unknown_attacks("policy.required_attacks", policy.required_attacks)
    situation = replace(situation, weights_count=counts_under(policy, "weights"))
    chosen: dict[str, AttackChoice] = {}
    listed = enumerate(wanted or [AttackChoice(name=name) for name in catalogue()])
    for position, choice in sorted(listed, key=lambda item: _combines(item[1])):
        situation = _beside(list(chosen.values()), situation, policy) if _combines(choice) else situation
        if not wanted and _why_not_usual(catalogue()[choice.name], situation):
            continue
        field = f"attacks.{position}"
        if choice.name not in catalogue():
            faults.append(Fault(f"{field}.name", _unknown("attack", choice.name, list(catalogue()))))
        elif choice.name in chosen:
            faults.append(Fault(f"{field}.name", f"{choice.name} is named twice. Use a job for each setting."))
        elif obstacle := _obstacle(catalogue()[choice.name], situation):
            faults.append(Fault(f"{field}.name", f"{choice.name} cannot run. {obstacle}"))
        else:
            try:
                chosen[choice.name] = _resolve(choice, situation, field)
            except InputError as error:
                faults += error.faults
    if not chosen and not faults:
        faults.append(Fault("attacks", f"No attack can run. The model gives only labels. {LACKING['true-labels']}"))
    if faults:
        raise InputError(*faults)
    situation = _beside(list(chosen.values()), situation, policy)
    skipped = [
        Omission(name=name, reason=_why_not_usual(attack, situation) or "The job did not ask for it.")
        for name, attack in catalogue().items()
        if name not in chosen and attack.for_diffusion == ("denoiser" in situation.has)
    ]
    return list(chosen.values()), skipped


def unknown_attacks(field: str, names: Sequence[str]) -> list[Fault]:
    return [Fault(field, _unknown("attack", name, list(catalogue()))) for name in names if name not in catalogue()]


def extra_queries(choice: AttackChoice, records: int) -> int:
    return planned(choice)[1].extra_queries(records)


def demand_of(chosen: Sequence[AttackChoice]) -> Demand:
    return reduce(or_, (planned(choice)[1].demand for choice in chosen), Demand())


def foreseen_objections(chosen: Sequence[AttackChoice], sizes: dict[SetRole, float], policy: Policy) -> list[Reason]:
    """What would stand in the way of `pass` even if every attack scored at chance."""
    counted = [planned(choice)[0] for choice in chosen]
    counted = [attack for attack in counted if counts_under(policy, attack.access)]
    found = list(unmet_requirements(counted, policy))
    # Of the attacks on one set, a cross-fitted one has the widest intervals.
    graded = sorted((attack for attack in counted if not attack.extracts), key=lambda attack: attack.cross_fitted)
    widest = {graded_role(attack, list(sizes)): attack for attack in graded}
    for role, attack in widest.items():
        roc = Roc.chance(Sizes(sizes[role], sizes["non_member"]), attack.inflation)
        found += doubts({attack.name: roc}, policy.limits, f"on so few {role} records and non-members")
    return found


def _combines(choice: AttackChoice) -> bool:
    return choice.name in catalogue() and "other-attacks" in catalogue()[choice.name].needs


def _beside(chosen: Sequence[AttackChoice], situation: Situation, policy: Policy) -> Situation:
    accesses = [access for choice in chosen if counts_under(policy, access := planned(choice)[0].access)]
    return replace(situation, combinable=accesses, has=situation.has | {"other-attacks"}) if accesses[1:] else situation


def _obstacle(attack: Attack, situation: Situation) -> str | None:
    if attack.for_diffusion != ("denoiser" in situation.has):
        return LACKING["denoiser"] if attack.for_diffusion else "It is for classifiers, not diffusion models."
    # Access to training is something that a job gives, and the attack's needs say how.
    needed: Access = "weights" if attack.access == "training" else attack.access
    if not within_access(needed, situation.access):
        return f"It needs the model's {needed}, and the model gives only {situation.access}."
    return next((LACKING[need] for need in sorted(attack.needs - situation.has)), None)


def _why_not_usual(attack: Attack, situation: Situation) -> str | None:
    declined = (situation.on_request[need] for need in sorted(attack.needs) if need in situation.on_request)
    return _obstacle(attack, situation) or next(declined, attack.on_request)


def _resolve(choice: AttackChoice, situation: Situation, field: str) -> AttackChoice:
    schema = catalogue()[choice.name].options
    try:
        options = schema.model_validate(choice.options)
    except ValidationError as error:
        faults = [
            Fault(
                ".".join(map(str, (field, "options", *item["loc"]))),
                _unknown(f"{choice.name} option", str(item["loc"][0]), list(schema.model_fields))
                if item["type"] == "extra_forbidden"
                else f"{item['msg'].removeprefix('Value error, ')}.",
            )
            for item in error.errors()
        ]
        raise InputError(*faults) from error
    with blaming(f"{field}.options"):
        resolved = options.resolve(situation)
    return AttackChoice(name=choice.name, options=resolved.model_dump(mode="json", exclude_none=True))


def _unknown(kind: str, name: str, known: list[str]) -> str:
    guess = "".join(f" Did you mean '{match}'?" for match in get_close_matches(name, known, n=1))
    return f"There is no {kind} named {listing([name])}.{guess} The choices are: {listing(known, most=40)}."
