"""What trains the references of a model: gradient descent for a network, and its own library for anything else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from attacks.arrays import Floats, Ints
from attacks.evidence import View
from attacks.references.answers import Model
from attacks.references.courses import Course
from attacks.references.descent import Corpus
from models_registry.answers import to_log_probs
from models_registry.data.records import Batch
from models_registry.examples import take
from models_registry.feed import Picture
from models_registry.preparing import apply_view, viewed
from models_registry.target import Retrained
from workers.runner.opened import OpenModel
from workers.runner.signals import ModelSignals

MOST_RESIDENT_BYTES = 2**32


def corpus_of(signals: ModelSignals) -> Corpus:
    inputs = torch.from_numpy(signals.encoded)
    if inputs.nbytes <= MOST_RESIDENT_BYTES:
        inputs = inputs.to(signals.device)
    # A model that prepares image files itself chooses their size.
    own = signals.models[-1].target.inputs.kind == "image"
    picture = Picture(inputs.shape[1], inputs.shape[2], inputs.shape[3]) if own else signals.feed.picture
    labels = torch.as_tensor(signals.pool.label, device=signals.device)
    return Corpus(inputs, labels, partial(viewed, picture=picture))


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
        return to_log_probs(answer, self.model.version.info.output, self.model.classes.names)
