import io
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse

from api.deps import PathName, Reader, Running, ServiceUrl, Submitter, require_role
from api.reports import exports
from api.reports.pages import REPORT_POLICY, extracted_images, render_report
from seepage.schemas.reports import Report
from store import jobs
from store.callbacks import report_url
from store.keys import Caller

router = APIRouter(prefix="/jobs/{id}", tags=["results"])
Images = Annotated[bool, Query(description="Show extracted training images too. It needs the `submit` role.")]


def _gives(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


@router.get("/result")
def get_result(caller: Reader, service: Running, id: PathName) -> Report:
    """`report.json`."""
    with service.store.read() as session:
        return Report.model_validate(jobs.find_finished(session, caller.project_id, id).result)


@router.get("/report", **_gives("text/html"))
def get_report(caller: Reader, service: Running, id: PathName, images: Images = False) -> Response:
    """`report.html`: one self-contained page, which holds no record unless asked."""
    require_role(caller, "submit" if images else "read")
    report = get_result(caller, service, id)
    page = render_report(report, images_of(caller, service, report) if images else {})
    return HTMLResponse(page, headers={"Content-Security-Policy": REPORT_POLICY})


@router.get("/records", **_gives("text/csv"))
def get_records(caller: Reader, service: Running, id: PathName) -> Response:
    """`records.csv`: each record's score under each attack."""
    return _download(_artifact(caller, service, id, jobs.RECORDS), "text/csv", "records.csv")


@router.get("/extracted", **_gives("application/zip"))
def get_extracted(caller: Submitter, service: Running, id: PathName) -> Response:
    """`extracted.zip`: each extracted image beside its source. They are training data, so `read` is not enough."""
    return _download(_artifact(caller, service, id, jobs.EXTRACTED), "application/zip", "extracted.zip")


@router.get("/junit", **_gives("application/xml"))
def get_junit(caller: Reader, service: Running, id: PathName) -> Response:
    """JUnit XML, in which any verdict but `pass` is a failure."""
    return Response(exports.junit(get_result(caller, service, id)), media_type="application/xml")


@router.get("/summary", **_gives("text/markdown"))
def get_summary(caller: Reader, service: Running, id: PathName, url: ServiceUrl) -> Response:
    """Markdown for a pull request."""
    return Response(exports.markdown(get_result(caller, service, id), report_url(url, id)), media_type="text/markdown")


@router.get("/model-card")
def get_model_card(caller: Reader, service: Running, id: PathName, url: ServiceUrl) -> dict[str, Any]:
    """A CycloneDX 1.7 bill of materials with the model's card."""
    return exports.model_card(get_result(caller, service, id), report_url(url, id))


def images_of(caller: Caller, service: Running, report: Report) -> dict[str, str]:
    if not any(result.extracted for result in report.extractions.values()):
        return {}
    with closing(_artifact(caller, service, report.job, jobs.EXTRACTED)) as file:
        return extracted_images(report, file if file.seekable() else io.BytesIO(file.read()))


def _download(file: IO[bytes], media_type: str, name: str) -> Response:
    def chunks() -> Iterator[bytes]:
        with closing(file):
            yield from iter(lambda: file.read(2**20), b"")

    return StreamingResponse(chunks(), 200, {"Content-Disposition": f'attachment; filename="{name}"'}, media_type)


def _artifact(caller: Caller, service: Running, id: str, name: str) -> IO[bytes]:
    with service.store.read() as session:
        sha256 = jobs.artifact_blob(session, jobs.find_finished(session, caller.project_id, id), name)
    return service.store.blobs.open(caller.project_id, sha256)
