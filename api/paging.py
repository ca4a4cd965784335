"""Lists are paged by cursor, newest first, so that a page costs the same however deep it is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute

from seepage.schemas.base import Page
from store.database import Store

Item = TypeVar("Item")


@dataclass(frozen=True)
class Pager:
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A page's `next_cursor`.")] = None
    limit: Annotated[int, Query(ge=1, le=500)] = 50

    def fetch(
        self,
        store: Store,
        query: Select[Any],
        serial: InstrumentedAttribute[int],
        show: Callable[[Any], Item],
    ) -> Page[Item]:
        if self.cursor is not None:
            query = query.where(serial < int(self.cursor))
        with store.read() as session:
            rows = session.scalars(query.order_by(serial.desc()).limit(self.limit + 1)).all()
            more = len(rows) > self.limit
            return Page(
                items=[show(row) for row in rows[: self.limit]],
                next_cursor=str(rows[-2].id) if more else None,
            )


Paging = Annotated[Pager, Depends()]
