"""A localized table, which the workbook and the printable page both render."""

from collections.abc import Sequence
from dataclasses import dataclass

from wiltwatch_app.compartments.attributes import AttributeValue


@dataclass(frozen=True)
class Quantity:
    """A number with a display precision. A percentage's `value` is a fraction."""

    value: float
    decimal_count: int = 0
    is_percentage: bool = False

    def __str__(self) -> str:
        return f"{self.value:,.{self.decimal_count}{'%' if self.is_percentage else 'f'}}"


# None is an unknown or inapplicable value, as opposed to zero.
type Cell = AttributeValue | Quantity | None


@dataclass(frozen=True)
class Table:
    """The first `label_count` columns name a row.

    `title` is a worksheet's name, so it must not contain user text. `caption` may, and replaces it on a page.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    label_count: int = 1
    has_total_row: bool = False
    notes: Sequence[str] = ()
    caption: str | None = None
