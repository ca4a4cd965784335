"""The one declaration of each attack, which the API, the planner and the docs all read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Self, TypeVar, get_type_hints

from attacks import methods
from attacks.arrays import Floats
from attacks.discovery import import_all
from attacks.evidence import Evidence
from attacks.grading.roc import CROSS_FIT_INFLATION
from seepage.schemas.base import Access, Request
from seepage.schemas.jobs import AttackInfo

Need = Literal["true-labels", "images", "features", "updates"]


@dataclass(frozen=True)
class Situation:
    """What the inputs of an audit offer to an attack."""

    access: Access
    has: frozenset[Need]
    image_size: tuple[int, int] | None = None


class Options(Request):
    """An attack's typed options."""

    def resolve(self, situation: Situation) -> Self:
        """Fill in the defaults that depend on the inputs."""
        return self

    def extra_queries(self, records: int) -> int:
        """Queries for a set of this size, beyond the plain pass that all attacks share."""
        return 0


@dataclass(frozen=True)
class Scores:
    values: Floats
    """One per record. Higher means member."""
    details: dict[str, Any] = field(default_factory=dict)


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
    options: type[Options]
    score: Callable[[Evidence, Any], Scores]

    @property
    def inflation(self) -> int:
        return CROSS_FIT_INFLATION if self.cross_fitted else 1

    def describe(self) -> AttackInfo:
        return AttackInfo(
            name=self.name,
            summary=(self.score.__doc__ or "").partition("\n")[0],
            paper=self.paper,
            access=self.access,
            needs=sorted(self.needs),
            calibrated=self.calibrated,
            options=self.options.model_json_schema(),
        )


_declared: dict[str, Attack] = {}
Method = TypeVar("Method", bound=Callable[[Evidence, Any], Scores])


def attack(
    name: str,
    *,
    paper: str,
    access: Access = "scores",
    needs: tuple[Need, ...] = (),
    calibrated: bool = False,
    cross_fitted: bool = False,
) -> Callable[[Method], Method]:
    """Declare `score(evidence, options)` as an attack. The annotation of `options` gives its schema."""

    def declare(score: Method) -> Method:
        options = get_type_hints(score)["options"]
        _declared[name] = Attack(name, paper, access, frozenset(needs), calibrated, cross_fitted, options, score)
        return score

    return declare


@cache
def catalogue() -> dict[str, Attack]:
    import_all(methods)
    return dict(sorted(_declared.items()))
