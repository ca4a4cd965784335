"""Take the references of a scikit-learn model or a booster through their courses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from attacks.arrays import Floats, Ints
from attacks.evidence import AttackFailedError, View
from attacks.references.answers import Model
from attacks.references.courses import Course
from models_registry.answers import to_log_probs
from models_registry.data.records import Batch
from models_registry.examples import take
from models_registry.feed import Picture
from models_registry.preparing import apply_view
from models_registry.target import Retrained
from seepage.errors import InputError
from workers.runner.opened import OpenModel


@dataclass(frozen=True)
class RefittingLearner:
    """An update is a new fit, to the earlier records and the added ones."""

    model: OpenModel
    records: Batch
    labels: Ints
    picture: Picture | None
    parameters: Mapping[str, Any]

    def learn(self, courses: Sequence[Course]) -> list[list[Model]]:
        return [[self._fitted(stage, course.seed) for stage in self._stages(course)] for course in courses]

    def _stages(self, course: Course) -> list[Ints]:
        assert course.first is not None
        return [course.first] if course.added is None else [course.first, np.r_[course.first, course.added]]

    def _fitted(self, positions: Ints, seed: int) -> Model:
        fitted = self.model.target.retrained(
            take(self.records, positions), self.labels[positions], seed, self.parameters
        )
        return partial(self._answers, fitted)

    def _answers(self, fitted: Retrained, view: View | None) -> Floats:
        answer = fitted(apply_view(self.records, view, self.picture))
        try:
            return to_log_probs(answer, self.model.version.info.output, self.model.classes.names)
        except InputError as error:
            raise AttackFailedError("A reference model gives no usable scores.") from error
