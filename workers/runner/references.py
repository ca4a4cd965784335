"""An audit's signals with its reference models: those that the job names, or else ones trained here, as shards."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from attacks.arrays import Floats, Ints, Mask
from attacks.diffusion.errors import Error
from attacks.evidence import View
from attacks.network import Network
from attacks.planning import demand_of
from attacks.references.answers import References, Rehearsal, summarise
from attacks.references.courses import Course, reference_courses, rehearsal_course
from attacks.references.learning import NetworkLearner
from attacks.references.views import query_views
from models_registry.classes import realign
from models_registry.examples import joined
from models_registry.matching import has_weights
from seepage.schemas.recipes import Augmentation, BoosterRecipe, NetworkRecipe
from workers.offers import continues_oldest
from workers.runner.diffusion.opened import Diffusion
from workers.runner.opened import OpenModel, digest, signal_key
from workers.runner.opening import Opener
from workers.runner.protocol import AuditedReference
from workers.runner.refitting import RefittingLearner
from workers.runner.shards import SMALL_NETWORK, Shard, processes_for, run_shards
from workers.runner.signals import ModelSignals

STACK = 8
Made = TypeVar("Made")


class AuditSignals(ModelSignals):
    def __init__(self, opener: Opener) -> None:
        super().__init__(opener.models, opener.graded_sets, opener.asked, opener.selection.pool)
        self._opener, self._task, self._demand = opener, opener.task, demand_of(opener.task.plan.attacks)
        recipe = self._task.request.recipe
        self._recipe = recipe if isinstance(recipe, NetworkRecipe) else None
        self._views = query_views(self._recipe.augmentation if self._recipe else Augmentation(), self._demand.views)
        self._continues = continues_oldest(self._task.request, [model.version for model in self.models])
        self._references: Future[References] = Future()
        self._rehearsal: Future[Rehearsal] = Future()

    def make_ready(self, on_model: Callable[[], None]) -> None:
        """Before any attack, since a process that has asked an endpoint or taken gradients cannot safely fork.

        A failure is kept for the attacks that it concerns.
        """
        if self._demand.references and not (self._task.references and self._task.helping):
            _settle(self._references, partial(self._named if self._task.references else self._trained, on_model))
        if self._demand.rehearsal and not self._task.helping:
            _settle(self._rehearsal, self._rehearsed)
            on_model()

    def references(self) -> References:
        return self._references.result(0)

    def rehearsal(self) -> Rehearsal:
        return self._rehearsal.result(0)

    def base(self) -> Network | None:
        return self._opener.base.network if self._opener.base else None

    def denoising(self, error: Error, positions: Ints) -> Floats:
        return Diffusion(self._opener).errors(error)[:, positions]

    def learner(self) -> NetworkLearner:
        assert self._recipe is not None
        oldest = self.models[0].network if self.models[1:] and has_weights(self.models[0].version) else None
        return NetworkLearner(self.models[-1].network, self.whole_corpus, self._recipe, self.base(), oldest)

    def remembered(self, what: list[str | int], compute: Callable[[], Floats]) -> Floats:
        roles = [part.role for part in self._opener.selection.sets]
        return self._opener.link.remembered(self._key([], repr([roles, what])), compute)

    def _trained(self, on_model: Callable[[], None]) -> References:
        count, seed = self._demand.references, self._task.request.seed
        courses = reference_courses(self.pool, size=self._size, count=count, seed=seed, as_updates=self._continues)
        stack = STACK if self.device == "cuda" and self._recipe and self._is_small else 1
        starts = {self._key(courses[at : at + stack], repr(self._views)): at for at in range(0, count, stack)}

        def shard(at: int) -> Floats:
            learnt = self._learner.learn(courses[at : at + stack])
            return np.stack([summarise(stages[-1], self._views, self.pool.label) for stages in learnt])

        summaries = self._room()
        shards: dict[str, Shard] = {key: partial(shard, at) for key, at in starts.items()}
        for key, found in run_shards(self._opener.link, shards, self._load, helping=self._task.helping):
            summaries[starts[key] : starts[key] + stack] = found
            for _ in found:
                on_model()
        return self._gathered(summaries, [course.inside(self.pool) for course in courses])

    def _rehearsed(self) -> Rehearsal:
        pool = self.pool
        changed = pool.update[pool.member & (pool.update >= 0)]
        size = None if self._continues else max(self._size - (0 if self._opener.removal else len(changed)), 2)
        added = max(len(changed) // len(np.unique(changed)), 1)
        course, positions = rehearsal_course(pool, size=size, added=added, seed=self._task.request.seed)

        def shard() -> Floats:
            return np.stack([stage(None)[positions] for stage in self._learner.learn([course])[0]])

        shards: dict[str, Shard] = {self._key([course], digest(positions)): shard}
        ((_, (before, after)),) = run_shards(self._opener.link, shards, lambda: 1, helping=False)
        return Rehearsal(
            positions, np.isin(positions, course.added if course.added is not None else []), (before, after)
        )

    def _named(self, on_model: Callable[[], None]) -> References:
        """One is in memory at a time."""
        summaries, inside, named = self._room(), {}, self._task.references[: self._demand.references]
        for number, reference in enumerate(named):
            answers = partial(self._answers_of, self._opener.open(reference))
            summaries[number] = summarise(answers, self._views, self.pool.label)
            if reference.members.dataset.name not in inside:
                inside[reference.members.dataset.name] = self._trained_on(reference)
            on_model()
        return self._gathered(summaries, [inside[reference.members.dataset.name] for reference in named])

    def _answers_of(self, model: OpenModel, view: View | None) -> Floats:
        answers = [model.log_probs(data, self.rows(index), view) for index, data in enumerate(self.sets)]
        return realign(np.concatenate(answers), model.classes, self.models[-1].classes)

    def _trained_on(self, reference: AuditedReference) -> Mask:
        fingerprints, subjects = self._opener.trained_on(reference.members)
        return np.isin(self.pool.fingerprint, fingerprints) | np.isin(self.pool.unit, subjects)

    def _room(self) -> Floats:
        return np.zeros((self._demand.references, len(self.pool), len(self._views) + 1), dtype=np.float32)

    def _gathered(self, summaries: Floats, inside: list[Mask]) -> References:
        return References(summaries[:, :, :-1], summaries[:, :, -1] > 0, np.stack(inside), self._views)

    @cached_property
    def _size(self) -> int:
        """Of the training that a reference stands for."""
        if self._recipe and self._recipe.records and not self._task.request.members:
            return self._recipe.records + int(self.pool.member.sum())
        distinct = self.pool.take(self.pool.distinct())
        removed = distinct.update >= 0 if self._opener.removal else np.zeros(len(distinct), dtype=bool)
        return int((distinct.member & ~removed).sum()) or len(distinct) // 2

    @property
    def _is_small(self) -> bool:
        return not has_weights(self.models[-1].version) or self.models[-1].network.size <= SMALL_NETWORK

    def _load(self) -> int:
        """Load what the shards share, and return how many to do at once."""
        _ = self._learner
        return processes_for(self.device, small=self._is_small)

    @cached_property
    def _learner(self) -> NetworkLearner | RefittingLearner:
        model, recipe = self.models[-1], self._task.request.recipe
        if self._recipe is None:
            parameters = recipe.parameters if isinstance(recipe, BoosterRecipe) else {}
            return RefittingLearner(
                model, joined(list(self.prepared())), self.pool.label, self.feed.picture, parameters
            )
        return self.learner()

    def _key(self, courses: list[Course], asked: str) -> str:
        recipe, base = self._task.request.recipe, self._task.base
        updated = any(course.added is not None for course in courses)
        # The oldest version shows which weights an update changes.
        models = [self.models[-1].identity, self.models[0].identity if updated else None, base and base.version.sha256]
        records = [[data.identity, digest(self.rows(index))] for index, data in enumerate(self.sets)]
        stages = [[c.seed, *(None if part is None else digest(part) for part in (c.first, c.added))] for c in courses]
        settings = recipe and recipe.model_dump_json(exclude=None if updated else {"update"})
        parts = self.device, models, repr(self.feed), settings, records, stages, asked
        return signal_key("references", *parts, format_name=self.models[-1].version.info.format)


def _settle(future: "Future[Made]", make: Callable[[], Made]) -> None:
    try:
        future.set_result(make())
    except Exception as error:
        future.set_exception(error)
