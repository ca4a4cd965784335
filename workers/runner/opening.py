"""Open a job's models and datasets, and choose the records to grade."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from attacks.arrays import Hashes
from attacks.planning import demand_of
from attacks.selection import RecordSet, Selection, select
from models_registry.data.columns import hash_texts
from models_registry.data.opening import open_records
from models_registry.endpoints.journal import Journal
from models_registry.matching import feed_for, fit_version, match
from seepage.schemas.jobs import SetRole
from workers.planning import versions_asked
from workers.runner.inspecting import open_model
from workers.runner.link import Link
from workers.runner.opened import OpenModel, OpenSet
from workers.runner.protocol import Audit, AuditedModel, DataSource


class Opener:
    def __init__(self, task: Audit, link: Link, on_answers: Callable[[int], None]) -> None:
        self.task, self.link = task, link
        self._datasets, self._journal = [("", data.dataset) for data in task.sets], link.journal()
        self.matched = match([model.version for model in task.models], self._datasets)
        self.models = [self.open(model, on_answers) for model in task.models]
        self.sets = list(map(self.open_set, task.sets))
        self.prints = [data.fingerprints(self.models[-1].feeds[data.dataset.name], link) for data in self.sets]

        roles = [data.role for data in task.sets if data.role is not None]
        self.graded_sets, self.removal = self.sets[: len(roles)], "removed" in roles
        self.asked = versions_asked(roles, whole_chain=demand_of(task.plan.attacks).whole_chain)

    @cached_property
    def selection(self) -> Selection:
        task, roles = self.task, [data.role for data in self.task.sets if data.role is not None]
        # A default audit does not leave a record out for lack of an answer that only a chain's attacks need.
        needed = self.asked if task.request.attacks else versions_asked(roles)
        sets = [
            self._record_set(role, data, fingerprints, [self.models[index] for index in versions])
            for role, data, fingerprints, versions in zip(roles, self.sets, self.prints, needed, strict=False)
        ]
        selection = select(sets, limit=task.plan.max_records, seed=task.request.seed)
        if self.models[-1].version.info.run is None:
            return selection
        return replace(selection, pool=selection.pool.with_drawn_groups(task.request.seed))

    def open(self, model: AuditedModel, on_answers: Callable[[int], None] = lambda count: None) -> OpenModel:
        version, device = model.version, self.task.device
        feeds, classes = fit_version(version, self._datasets, "")
        target = open_model(model.source, device, version.info, Journal(version.ref, *self._journal))
        return OpenModel(version, target, classes, feeds, device, self.link, on_answers)

    def open_set(self, data: DataSource) -> OpenSet:
        return OpenSet(data.dataset, open_records(data.path, data.dataset.spec))

    def trained_on(self, source: DataSource) -> tuple[Hashes, Hashes]:
        """The fingerprints and the subjects of a further training set."""
        data = self.open_set(source)
        feed = feed_for(self.models[-1].version, data.dataset, self.sets[0].dataset)
        subjects = data.records.annotations.read("subject")
        return data.fingerprints(feed, self.link), hash_texts(subjects.values if subjects else [])

    @cached_property
    def _earlier(self) -> tuple[Hashes, Hashes] | None:
        return self.trained_on(self.task.earlier) if self.task.earlier else None

    @property
    def adds_nothing(self) -> bool:
        return (
            bool(self.task.models[1:])
            and self._earlier is not None
            and bool(np.isin(self.prints[0], self._earlier[0]).all())
        )

    @cached_property
    def base(self) -> OpenModel | None:
        """It is never asked, so its classes need not be the audit's."""
        if (base := self.task.base) is None:
            return None
        target = open_model(base.source, self.task.device)
        return replace(self.models[-1], version=base.version, target=target)

    def _record_set(self, role: SetRole, data: OpenSet, fingerprints: Hashes, asked: Sequence[OpenModel]) -> RecordSet:
        labels, subjects, groups = map(data.records.annotations.read, ("label", "subject", "group"))
        located = [found >= 0 for model in asked if (found := model.locate(data)) is not None]
        column_of = self.models[-1].classes.column_of
        units, earlier = hash_texts(subjects.values)[subjects.codes] if subjects else None, None
        if self._earlier is not None and role != "member":
            earlier = np.isin(fingerprints, self._earlier[0])
            if role == "non_member" and units is not None:
                earlier |= np.isin(units, self._earlier[1])
        return RecordSet(
            role=role,
            name=data.dataset.name,
            fingerprints=fingerprints,
            labels=np.array([column_of[value] for value in labels.values])[labels.codes]
            if labels and column_of
            else None,
            subjects=units,
            earlier=earlier,
            groups=groups.texts() if groups else None,
            answered=np.all(located, axis=0) if located else None,
        )
