"""Keyset pagination of queries."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute


@dataclass
class PageRequest:
    """Paginates by a unique integer key, so that concurrent inserts do not shift pages."""

    limit: int
    after: int = 0

    def paginate_query[Selection: Select[*tuple[Any, ...]]](
        self, query: Selection, key: InstrumentedAttribute[int], descending: bool = False
    ) -> Selection:
        """Restrict `query` to this page's rows plus one, which indicates whether another page follows."""
        if self.after:
            query = query.where(key < self.after if descending else key > self.after)
        return query.order_by(key.desc() if descending else key).limit(self.limit + 1)
