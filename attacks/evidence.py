"""What an attack may ask about the records that it scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from attacks.arrays import LOG_ZERO, Floats, Ints, margin
from attacks.pool import Pool
from attacks.references.answers import References, Rehearsal

if TYPE_CHECKING:
    from torch import Tensor

    from attacks.catalogue import Options
    from attacks.corpus import Corpus
    from attacks.diffusion.errors import Error
    from attacks.federated.rounds import Run
    from attacks.grading.leaks import Graded
    from attacks.network import Network
    from attacks.references.learning import NetworkLearner

# The first columns of a record's features sum up the whole record, such as its contrast or its length.
SUMMARY_COLUMNS = 8


class UnavailableError(Exception):
    """The inputs turn out not to offer what an attack needs, which registration could not show."""


class AttackFailedError(Exception):
    """An attack could not give sound scores. The text says why, for the user."""


class View(Protocol):
    """A change to a batch of images (records, channels, height, width). Its `repr` is its cache key."""

    def __call__(self, images: "Tensor") -> "Tensor": ...


class Signals(Protocol):
    """The models' answers, and a description of each record. `positions` index the whole pool."""

    @property
    def device(self) -> str: ...

    @property
    def input_size(self) -> int | None:
        """The values in one record of the corpus, if they are an array of numbers that the model takes as it is."""

    def log_probs(self, version: int, positions: Ints, views: Sequence[View | None] = (None,)) -> list[Floats]:
        """(records, classes) in float64 for each view, from one version. The oldest is 0, and `positions` rise."""

    def features(self, positions: Ints) -> Floats:
        """(records, features) in float32, computed without any model. A missing value is NaN."""

    def corpus(self) -> "Corpus":
        """Every record, as the audited version takes it."""

    def network(self, version: int) -> "Network": ...

    def base(self) -> "Network | None":
        """What a fine-tuning started from."""

    def run(self) -> "Run":
        """The recorded rounds that led to the audited version."""

    def learner(self) -> "NetworkLearner":
        """What it takes to train as the audited version was trained."""

    def remembered(self, what: list[str | int], compute: Callable[[], Floats]) -> Floats:
        """Cache what depends on nothing but `what`, the records, the audited version, its base and its recipe."""

    def references(self) -> References:
        """As many, with as many views, as any planned attack demands."""

    def rehearsal(self) -> Rehearsal: ...

    def denoising(self, error: "Error", positions: Ints) -> Floats:
        """(models, records): an error of the audited diffusion model, and then of its base if it has one."""


@dataclass(frozen=True)
class Evidence:
    """One set of training records together with the non-members."""

    whole: Pool
    """Every record of the audit."""
    positions: Ints
    signals: Signals
    latest: int
    """The index of the audited version."""
    seed: int
    removal: bool = False
    """Whether the updates removed their records, so that each is read backwards."""
    graded: Sequence["Graded"] = ()
    """The attacks that have already scored all of these records."""

    @cached_property
    def pool(self) -> Pool:
        """The records to score."""
        return self.whole.take(self.positions)

    @cached_property
    def log_probs(self) -> Floats:
        """(records, classes) from the audited version."""
        return self.signals.log_probs(self.latest, self.positions)[0]

    def pair(self, update: int) -> tuple[int, int]:
        """The version without an update's records, and the version with them."""
        return (update + 1, update) if self.removal else (update, update + 1)

    def around(self, update: int, positions: Ints) -> tuple[Floats, Floats]:
        without, with_them = (self.signals.log_probs(version, positions)[0] for version in self.pair(update))
        return without, with_them

    @cached_property
    def around_update(self) -> tuple[Floats, Floats]:
        """Log-probabilities from the `pair` of the update that each record is tested against."""
        updates = self.pool.update
        answers = [self.around(update, self.positions[updates == update]) for update in np.unique(updates).tolist()]
        order = np.argsort(np.argsort(updates, kind="stable"))
        before, after = (np.concatenate(side)[order] for side in zip(*answers, strict=True))
        return before, after

    def viewed(self, views: Sequence[View], index: Ints) -> list[Floats]:
        """The audited version's log-probabilities for some of the records, under each view."""
        return self.signals.log_probs(self.latest, self.positions[index], views)

    def features(self, index: Ints) -> Floats:
        return self.signals.features(self.positions[index])

    def references(self, options: "Options", positions: Ints | None = None) -> tuple[References, Floats]:
        """The references that `options` demand, and beside them the audited version's margins (records, views)."""
        positions = self.positions if positions is None else positions
        found = self.signals.references().take(options.demand.references, positions, options.demand.views)
        labels = self.whole.label[positions]
        answers = (self.signals.log_probs(self.latest, positions, [view])[0] for view in found.views)
        observed = np.column_stack([margin(log_probs, labels) for log_probs in answers])
        # A probability of exactly 0 or 1 is beyond all that the model resolves, but not by hundreds of nats.
        exact = -0.9 * LOG_ZERO
        resolved = np.abs(observed[np.abs(observed) < exact])
        if len(resolved) < observed.size or np.abs(found.margins).max() > exact:
            limit = float(resolved.max(initial=0)) + 1
            observed, found = observed.clip(-limit, limit), replace(found, margins=found.margins.clip(-limit, limit))
        return found, observed
