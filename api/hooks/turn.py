"""One turn of a hook: look at its registry, audit each new version, and write each verdict back."""

import hashlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import structlog
from pydantic import ValidationError
from sqlalchemy import select, tuple_, update

from api.deps import Service
from api.hooks.intake import asking_registry, registry_of
from api.registration import register_dataset, register_version
from api.submission import submit
from seepage.errors import InputError, SeepageError, blaming
from seepage.schemas.base import faults_of
from seepage.schemas.datasets import DatasetRequest
from seepage.schemas.jobs import Job, JobRequest, KeyFigures, Update
from seepage.schemas.models import VersionRequest
from store import hooks
from store.callbacks import report_url
from store.datasets import find_dataset
from store.errors import NotFoundError, TooManyError
from store.events import record
from store.jobs import find_job, show_job
from store.keys import Caller, holder_of
from store.models import find_version
from store.tables import HookRow, PullRow, now
from workers.traces import trace_of

MOST_PAUSE_SECONDS = 600
# The Hub's and S3's libraries do not say whether a failure will last, so a refusal is tried this often.
TRIES_OF_A_REFUSAL = 3
NO_TAGS: dict[str, Any] = dict.fromkeys(["model", "job", "report", "note", *KeyFigures.model_fields])

log = structlog.get_logger()


class Turn:
    def __init__(self, service: Service, row: HookRow) -> None:
        self._service, self._store, self._row = service, service.store, row
        self._registry = registry_of(service.store.settings, row)
        self._hook = self._registry.hook

    def take(self) -> None:
        if self._row.poll_at <= now():
            self._poll()
        due = select(PullRow).where(PullRow.hook_id == self._row.id, hooks.actionable())
        with self._store.read() as session:
            pulls = session.scalars(due.order_by(PullRow.made, PullRow.id)).all()
        for pull in pulls:
            self._attempt(pull, self._audit if pull.state == "waiting" else self._conclude)

    def _poll(self) -> None:
        # Set first, so that a webhook that comes during the poll makes another.
        self._change_hook(poll_at=now() + timedelta(seconds=self._hook.poll_seconds))
        try:
            with asking_registry():
                versions = self._registry.versions(self._row.since)
        except Exception as error:
            soon = now() + timedelta(seconds=min(self._hook.poll_seconds, 30))
            return self._change_hook(error=self._explain(error), poll_at=soon)
        with self._store.write() as session:
            row = session.get_one(HookRow, self._row.id)
            for version in reversed(versions):
                older = 0 < version.made <= row.since
                hooks.notice(session, self._store.settings, row, version, "predecessor" if older else "waiting")
            row.error = None
        return None

    def _attempt(self, pull: PullRow, work: Callable[[PullRow], None]) -> None:
        try:
            with asking_registry():
                work(pull)
        except Exception as error:
            note, failures = self._explain(error), pull.failures + 1
            refused = isinstance(error, InputError | ValidationError) and not isinstance(error, TooManyError)
            if refused and failures >= TRIES_OF_A_REFUSAL:
                # With no job, the next step writes the note back.
                self._change(pull, state="auditing" if pull.state == "waiting" else "failed", note=note, failures=0)
            else:
                pause = timedelta(seconds=min(2 ** min(pull.failures, 20), MOST_PAUSE_SECONDS))
                self._change(pull, note=note, failures=failures, due_at=now() + pause)

    def _audit(self, pull: PullRow) -> None:
        self._change(pull, job=None)
        # A copied version carries its source's tags.
        self._registry.write_back(hooks.listed(self._store.settings, pull), NO_TAGS | {"verdict": "pending"})
        members, non_members = self._dataset(pull, "members"), self._dataset(pull, "non_members")
        chosen = self._hook.model_dump(include={"attacks", "policy", "recipe", "max_records"})
        request = JobRequest(model=self._model(pull, non_members), members=members, non_members=non_members, **chosen)
        key, note = f"pull {pull.id} {pull.round} {pull.created_at.isoformat()}", None
        with self._store.read() as session:
            job = hooks.job_under(session, self._row, key)
        try:
            if job is None and (earlier := self._update(pull, request)):
                job = submit(self._service, self._caller, request.model_copy(update={"updates": [earlier]}), key).id
        except TooManyError:
            raise
        except InputError as error:
            note = f"It was audited alone, since its predecessor cannot be compared with it. {error}"
        job = job or submit(self._service, self._caller, request, key).id
        self._change(pull, state="auditing", members=members, job=job, note=note, failures=0)

    def _update(self, pull: PullRow, request: JobRequest) -> Update | None:
        before = tuple_(PullRow.made, PullRow.id) < (pull.made, pull.id)
        earlier = select(PullRow).where(PullRow.hook_id == self._row.id, before)
        with self._store.read() as session:
            previous = session.scalar(earlier.order_by(PullRow.made.desc(), PullRow.id.desc()).limit(1))
        if previous is None or request.members is None:
            return None
        members = previous.members or self._dataset(previous, "members")
        if members in (None, request.members):
            return None
        return Update(previous=self._model(previous, request.non_members), previous_members=members)

    def _conclude(self, pull: PullRow) -> None:
        tags, job = NO_TAGS | {"model": pull.model, "note": pull.note, "verdict": "error"}, self._job(pull)
        if job is not None:
            tags |= {
                "job": job.id,
                "report": report_url(self._row.service_url, job.id),
                "verdict": job.verdict or "error",
            }
            figures = dict(job.figures or KeyFigures())
            tags |= {name: round(value, 4) if isinstance(value, float) else value for name, value in figures.items()}
        # An error's text may quote a record, so the registry is only told where to read it.
        if pull.note or tags["verdict"] == "error":
            tags["note"] = f"See {self._row.service_url}/ui/hooks"
        if not self._change(pull, due_at=now()):
            return
        self._registry.write_back(hooks.listed(self._store.settings, pull), tags, passed=tags["verdict"] == "pass")
        judged = job is not None and job.verdict is not None
        note = pull.note if judged or job is None else job.error or f"The job was {job.status}."
        self._change(pull, state="done" if judged else "failed", note=note)
        with self._store.write() as session:
            details = {"version": pull.version, "job": pull.job, "verdict": tags["verdict"]}
            record(session, self._caller, "hook.concluded", f"hooks/{self._row.name}", **details)

    def _job(self, pull: PullRow) -> Job | None:
        with self._store.read() as session:
            return show_job(find_job(session, self._row.project_id, pull.job)) if pull.job else None

    def _model(self, pull: PullRow, sample: str | None) -> str:
        try:
            with self._store.read() as session:
                return find_version(session, self._row.project_id, pull.model or "").ref
        except NotFoundError:
            pass
        with self._store.blobs.scratch() as scratch:
            fetched = self._registry.fetch(hooks.listed(self._store.settings, pull), scratch)
            asked = VersionRequest(**dict(self._hook.spec) | {"hub": fetched.hub}, sample=sample)
            ref = fetched.registered or (
                register_version(self._service, self._caller, self._row.name, asked, fetched.file, scratch).ref
            )
        self._change(pull, model=ref)
        return ref

    def _dataset(self, pull: PullRow, role: str) -> str | None:
        usual = getattr(self._hook, role)
        if not (wanted := pull.wanted.get(role, usual)) or not wanted.startswith("s3://"):
            return wanted
        with self._store.read() as session:
            spec = find_dataset(session, self._row.project_id, usual).spec if usual else {}
        # An object can change, so each version gets a copy under a name of its own.
        digest = hashlib.sha256(f"{wanted} {pull.id} {pull.round}".encode()).hexdigest()
        asked = DatasetRequest(name=f"{self._row.name[:90]}-{role}-{digest[:12]}", uri=wanted, **spec)
        with self._store.blobs.scratch() as scratch, blaming(role):
            return register_dataset(self._service, self._caller, asked, None, scratch)[0].name

    @property
    def _caller(self) -> Caller:
        with self._store.read() as session:
            if (caller := holder_of(session, self._row.key_id)) is None:
                raise InputError("The hook's key was revoked. Save the hook again to give it another.")
            return caller

    def _change(self, pull: PullRow, **values: Any) -> bool:
        """Unless the version has meanwhile come to name other datasets."""
        same = update(PullRow).where(PullRow.id == pull.id, PullRow.round == pull.round)
        with self._store.write() as session:
            return session.scalar(same.values(values).returning(PullRow.id)) is not None

    def _change_hook(self, **values: Any) -> None:
        with self._store.write() as session:
            session.execute(update(HookRow).where(HookRow.id == self._row.id).values(values))

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ValidationError):
            error = InputError(*faults_of(error.errors()))
        if isinstance(error, SeepageError):
            return str(error).replace("\0", "")[:2000]
        log.warning("hook broke", hook=self._row.public_id, trace=trace_of(error))
        return f"The hook broke: {trace_of(error)}."
