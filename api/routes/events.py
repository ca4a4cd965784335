from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import select

from api.deps import Reader, Running
from api.paging import Paging
from seepage.schemas.access import Event
from seepage.schemas.base import Page, Text
from store.tables import EventRow

router = APIRouter(prefix="/events", tags=["events"])


@router.get("")
def list_events(
    caller: Reader,
    service: Running,
    paging: Paging,
    subject: Annotated[Text | None, Query(description="Such as `datasets/train` or `jobs/ID`.")] = None,
    action: Annotated[Text | None, Query(description="Such as `job.succeeded`.")] = None,
) -> Page[Event]:
    """The append-only history of who did what."""
    filters = {name: value for name, value in (("subject", subject), ("action", action)) if value}
    query = select(EventRow).filter_by(project_id=caller.project_id, **filters)
    return paging.fetch(service.store, query, EventRow.id, lambda row: Event.model_validate(row, from_attributes=True))
