"""What reference models say about the audit's records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from attacks.arrays import Floats, Ints, Mask, margin

if TYPE_CHECKING:
    from attacks.evidence import View

Model = Callable[["View | None"], Floats]
"""A model's log-probabilities for every record of the pool, under a view."""


@dataclass(frozen=True)
class References:
    margins: Floats
    """(references, records, views) in float32."""
    correct: Mask
    """(references, records): whether the plain record is classified rightly."""
    inside: Mask
    """(references, records): whether the reference was trained on the record, or on its subject."""
    views: Sequence["View | None"]
    """The first is None: the plain record."""

    def take(self, references: int, positions: Ints, views: int) -> Self:
        return type(self)(
            self.margins[:references, positions, :views],
            self.correct[:references, positions],
            self.inside[:references, positions],
            self.views[:views],
        )


@dataclass(frozen=True)
class Rehearsal:
    """An update that the attacker made, and so knows the truth of."""

    positions: Ints
    added: Mask
    answers: tuple[Floats, Floats]
    """Log-probabilities before and after."""


def summarise(model: Model, views: Sequence["View | None"], labels: Ints) -> Floats:
    """(records, views + 1) in float32: the margins, and last whether the plain record is classified rightly."""
    plain = model(None)
    columns = [margin(plain if view is None else model(view), labels) for view in views]
    return np.column_stack([*columns, plain.argmax(axis=1) == labels]).astype(np.float32)
