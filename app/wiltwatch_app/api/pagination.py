"""Keyset pagination. Each page contains the URL of the next."""

from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import BaseModel, Field

from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.pagination import PageRequest

MAX_PAGE_SIZE = 1000


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None = Field(description="The next page's URL, or null on the last page.")


class Paginator(PageRequest):
    """Reads a `PageRequest` from the query string, and builds the response page."""

    def __init__(
        self,
        request: Request,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="Items in a page.")] = 200,
        after: Annotated[int, Query(ge=0, le=MAX_ID, description="Set by `next`.")] = 0,
    ) -> None:
        super().__init__(limit, after)
        self.url = request.url

    def build_page[Item](self, items: Sequence[Item], key: Callable[[Item], int]) -> Page[Item]:
        page_items = list(items[: self.limit])
        has_next_page = len(items) > self.limit
        return Page(
            items=page_items,
            next=str(self.url.include_query_params(after=key(page_items[-1]))) if has_next_page else None,
        )


Paging = Annotated[Paginator, Depends()]
