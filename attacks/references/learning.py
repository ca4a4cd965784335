"""Take reference networks through their courses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from attacks.corpus import Corpus
from attacks.network import Network
from attacks.references.answers import Model
from attacks.references.courses import Course
from attacks.references.descent import train
from attacks.references.initial import untrained
from seepage.schemas.recipes import NetworkRecipe


@dataclass(frozen=True)
class NetworkLearner:
    target: Network
    corpus: Corpus
    recipe: NetworkRecipe
    base: Network | None = None
    """What the target's training started from, if not from nothing."""
    oldest: Network | None = None
    """The version before the first update."""

    def learn(self, courses: Sequence[Course]) -> list[list[Model]]:
        """For each course, the model as it is before any update, and then after. The courses have the same stages."""
        firsts = [course.first for course in courses if course.first is not None]
        if firsts:
            starts = [self.start(course.seed) for course in courses]
            stages = [train(starts, self.corpus, firsts, self.recipe, courses[0].seed, self._frozen(self.base))]
        else:
            assert self.oldest is not None
            stages = [[self.target.holding(self.oldest.tensors)] * len(courses)]
        if sets := [course.added for course in courses if course.added is not None]:
            update = self.recipe.update
            assert update is not None
            if update.strategy == "sgd-full":
                sets = [np.r_[first, added] for first, added in zip(firsts, sets, strict=True)]
            stages.append(
                train(stages[0], self.corpus, sets, update, courses[0].seed + 2**15, self._frozen(self.oldest))
            )
        return [[partial(self.corpus.log_probs, network) for network in own] for own in zip(*stages, strict=True)]

    def start(self, seed: int) -> Network:
        fresh = untrained(self.target, self.corpus.read(torch.arange(2)), seed)
        return fresh if self.base is None else fresh.holding(self.base.tensors)

    def _frozen(self, earlier: Network | None) -> set[str]:
        """What the target's own training left as it was."""
        if earlier is None:
            return set()
        own = self.target.parameters
        return {name for name in self.target.shared_with(earlier) if own[name].equal(earlier.parameters[name])}
