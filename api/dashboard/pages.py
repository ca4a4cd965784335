from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from api.dashboard.showing import show
from api.deps import PathName, Reader, Running, Submitter
from api.paging import Pager, Paging
from api.reports.charts import series_chart
from api.routes import datasets, events, hooks, models, policies, results
from api.routes.jobs import list_jobs
from attacks.catalogue import catalogue
from seepage.schemas.base import Name, Text, Verdict
from seepage.schemas.jobs import JobStatus, KeyFigures
from store import jobs
from store.datasets import newest_datasets
from store.models import newest_versions

router = APIRouter(prefix="/ui", include_in_schema=False)
# A form sends the filters that were left blank too.
Filter = Annotated[Text, Query()]
MOST_CHOICES = 500


@router.get("/jobs")
def jobs_page(
    caller: Reader,
    service: Running,
    request: Request,
    paging: Paging,
    status: JobStatus | Literal[""] = "",
    verdict: Verdict | Literal[""] = "",
    model: Filter = "",
) -> Response:
    page = list_jobs(caller, service, paging, status or None, verdict or None, model.strip())
    return show(request, caller, "jobs", page=page, filters={"status": status, "verdict": verdict, "model": model})


@router.get("/jobs/{id}")
def job_page(caller: Reader, service: Running, request: Request, id: PathName) -> Response:
    with service.store.read() as session:
        job = jobs.show_job(jobs.find_job(session, caller.project_id, id))
    report = results.get_result(caller, service, id) if job.verdict and not job.purged_at else None
    images = results.images_of(caller, service, report) if report and caller.may("submit") else {}
    return show(request, caller, "job", job=job, report=report, images=images)


@router.get("/new")
def new_page(caller: Submitter, service: Running, request: Request) -> Response:
    saved = policies.list_policies(caller, service, Pager(limit=MOST_CHOICES)).items
    with service.store.read() as session:
        return show(
            request,
            caller,
            "new",
            models=newest_versions(session, caller.project_id, MOST_CHOICES),
            datasets=newest_datasets(session, caller.project_id, MOST_CHOICES),
            policies=dict.fromkeys(["default", *(policy.name for policy in saved)]),
            attacks=catalogue(),
        )


@router.get("/models")
def models_page(caller: Reader, service: Running, request: Request, paging: Paging) -> Response:
    page = models.list_models(caller, service, paging)
    with service.store.read() as session:
        audits = jobs.latest_audits(session, caller.project_id, [f"{it.name}:{it.latest_version}" for it in page.items])
    return show(request, caller, "models", page=page, audits=audits)


@router.get("/models/{name}")
def model_page(caller: Reader, service: Running, request: Request, name: PathName, paging: Paging) -> Response:
    page = models.list_versions(caller, service, name, paging)
    with service.store.read() as session:
        audits = jobs.latest_audits(session, caller.project_id, [version.ref for version in page.items])
    versions = page.items[::-1]
    figures = [(audits[it.ref].figures if it.ref in audits else None) or KeyFigures() for it in versions]
    series = {"AUC": [it.auc for it in figures], "TPR at 1% FPR": [it.tpr_at_1pct_fpr for it in figures]}
    recent = [job for job in list_jobs(caller, service, Pager(), "succeeded", None, name).items if not job.purged_at]
    trend = series_chart([version.version for version in versions], series)
    return show(request, caller, "model", name=name, page=page, audits=audits, trend=trend, recent=recent)


@router.get("/compare")
def compare_page(caller: Reader, service: Running, request: Request, first: Name, second: Name) -> Response:
    return show(request, caller, "compare", reports=[results.get_result(caller, service, id) for id in (first, second)])


@router.get("/datasets")
def datasets_page(caller: Reader, service: Running, request: Request, paging: Paging) -> Response:
    return show(request, caller, "datasets", page=datasets.list_datasets(caller, service, paging))


@router.get("/hooks")
def hooks_page(caller: Reader, service: Running, request: Request, paging: Paging) -> Response:
    page = hooks.list_hooks(caller, service, Pager(paging.cursor, 10))
    pulls = [(hook, hooks.list_pulls(caller, service, hook.name, Pager(limit=10)).items) for hook in page.items]
    return show(request, caller, "hooks", page=page, hooks=pulls)


@router.get("/events")
def events_page(
    caller: Reader, service: Running, request: Request, paging: Paging, subject: Filter = "", action: Filter = ""
) -> Response:
    page = events.list_events(caller, service, paging, subject.strip(), action.strip())
    return show(request, caller, "events", page=page, filters={"subject": subject, "action": action})
