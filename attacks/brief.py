"""What an audit is asked to do, and what stands against a pass so far."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from attacks.catalogue import Attack
from attacks.evidence import AttackFailedError, UnavailableError
from attacks.grading.extraction import Extracted
from seepage.errors import SeepageError
from seepage.schemas.jobs import AttackChoice, Omission
from seepage.schemas.policies import Policy
from seepage.schemas.reports import (
    Reason,
)


@dataclass(frozen=True)
class Brief:
    """Everything about an audit but its records and its signals."""

    attacks: Sequence[AttackChoice]
    classes: list[str]
    versions: Sequence[str] = ("the model",)
    """Names, oldest first."""
    policy: Policy = field(default_factory=Policy)
    seed: int = 0
    has_features: bool = True
    objections: Sequence[Reason] = ()
    """Doubts about the inputs, and about attacks that broke."""
    not_tested: Sequence[Omission] = ()
    by_default: bool = False
    """Whether the job named no attack, so that one that proves impossible is only left out."""
    classifies: bool = True
    extracted: Sequence[Extracted] = ()
    """What the extraction attacks found. They run apart, and are judged here."""

    def doubting(self, objections: Iterable[Reason]) -> Self:
        return replace(self, objections=[*self.objections, *objections])

    def omitting(self, name: str, reason: str) -> Self:
        return replace(self, not_tested=[*self.not_tested, Omission(name=name, reason=reason)])

    def without(self, attack: Attack, error: Exception) -> Self:
        """One broken attack must not hide what the others find. An outage or a bad input is raised again."""
        if isinstance(error, SeepageError | OSError):
            raise error
        reason = _why_broken(attack, error)
        if self.by_default and isinstance(error, UnavailableError):
            return self.omitting(attack.name, reason)
        objection = Reason(code="attack-broke", message=reason, attack=attack.name)
        return self.omitting(attack.name, reason).doubting([objection])


def _why_broken(attack: Attack, error: Exception) -> str:
    if isinstance(error, UnavailableError):
        return f"{attack.name} could not run. {error}"
    if isinstance(error, AttackFailedError):
        return f"{attack.name} failed. {error}"
    return f"{attack.name} broke: {type(error).__name__}: {error}"[:500]
