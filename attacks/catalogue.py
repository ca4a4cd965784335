"""The one declaration of each attack, which the API, the planner and the docs all read."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from typing import Any, Self, TypeVar

from attacks import methods
from attacks.arrays import Floats, Mask
from attacks.discovery import import_all
from attacks.grading.roc import CROSS_FIT_INFLATION
from attacks.situation import Need, Situation
from seepage.schemas.base import Access, Request
from seepage.schemas.jobs import AttackChoice, AttackInfo


@dataclass(frozen=True)
class Demand:
    """What must be made ready for an attack, beyond the plain pass that all share."""

    references: int = 0
    views: int = 1
    """Of each record, by the audited version and by each reference."""
    rehearsal: bool = False
    whole_chain: bool = False
    """Whether every version is asked about every update's records."""
    earlier_records: int = 0
    """Known training records that the versions around each update are asked about."""

    def __or__(self, other: "Demand") -> "Demand":
        return Demand(*map(max, astuple(self), astuple(other)))


class Options(Request):
    """An attack's typed options."""

    def resolve(self, situation: Situation) -> Self:
        """Fill in the defaults that depend on the inputs."""
        return self

    def extra_queries(self, records: int) -> int:
        """Queries for a set of this size, beyond the plain pass that all attacks share."""
        return 0

    @property
    def demand(self) -> Demand:
        return Demand()

    # Each of these is None unless the options change what the attack declares.

    @property
    def access(self) -> Access | None:
        return None

    @property
    def calibrated(self) -> bool | None:
        return None

    @property
    def cross_fitted(self) -> bool | None:
        return None


@dataclass(frozen=True)
class Scores:
    values: Floats
    """One per record. Higher means member."""
    details: dict[str, Any] = field(default_factory=dict)
    rehearsed: tuple[Floats, Mask] | None = None
    """The same scores for a rehearsed update, and which records it added."""
    over_chain: bool = False
    """Whether the scores know nothing of which update a record is tested against."""
    by_update: Floats | None = None
    """(records, updates), where the attack tells the updates apart."""
    graded: Mask | None = None
    """Where the attack is aimed at only some of the records. They are chosen without regard to their scores."""


@dataclass(frozen=True)
class Attack:
    name: str
    paper: str
    access: Access
    needs: frozenset[Need]
    calibrated: bool
    """Whether it allows for how hard each record is. A `pass` needs one such attack."""
    cross_fitted: bool
    """Whether each score depends on other graded records, which widens the intervals."""
    on_request: str | None
    """Why a default audit leaves it out, if it does."""
    options: type[Options]
    run: Callable[..., Any]
    """`(Evidence, options) -> Scores`, or for an extraction, `(Drawing, options) -> samples`."""

    @property
    def for_diffusion(self) -> bool:
        return "denoiser" in self.needs

    @property
    def extracts(self) -> bool:
        return self.for_diffusion and "both-sets" not in self.needs

    @property
    def inflation(self) -> int:
        return CROSS_FIT_INFLATION if self.cross_fitted else 1

    def describe(self) -> AttackInfo:
        return AttackInfo(
            name=self.name,
            summary=(self.run.__doc__ or "").partition("\n")[0],
            paper=self.paper,
            access=self.access,
            needs=sorted(self.needs),
            calibrated=self.calibrated,
            options=self.options.model_json_schema(),
        )


_declared: dict[str, Attack] = {}
Method = TypeVar("Method", bound=Callable[..., Any])


def attack(
    name: str,
    *,
    paper: str,
    access: Access = "scores",
    needs: tuple[Need, ...] = (),
    calibrated: bool = False,
    cross_fitted: bool = False,
    on_request: str | None = None,
) -> Callable[[Method], Method]:
    """Declare a function as an attack. The annotation of its `options` gives the schema."""

    def declare(run: Method) -> Method:
        options = run.__annotations__["options"]
        _declared[name] = Attack(
            name, paper, access, frozenset(needs), calibrated, cross_fitted, on_request, options, run
        )
        return run

    return declare


@cache
def catalogue() -> dict[str, Attack]:
    import_all(methods)
    return dict(sorted(_declared.items()))


def planned(choice: AttackChoice) -> tuple[Attack, Options]:
    """An attack as a plan has it, as its options make it."""
    declared = catalogue()[choice.name]
    options = declared.options.model_validate(choice.options)
    traits = {name: getattr(options, name) for name in ("access", "calibrated", "cross_fitted")}
    return replace(declared, **{name: value for name, value in traits.items() if value is not None}), options
