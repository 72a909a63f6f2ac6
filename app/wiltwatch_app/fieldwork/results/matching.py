"""Resolves a result row to a tree of the order and to the record that it asks for. Uses no database."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo
from typing import Any, NamedTuple

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.fieldwork.packages.columns import NEW_TREE, RESULT_COLUMN_LABELS
from wiltwatch_app.fieldwork.results.parsing import CellParser
from wiltwatch_app.fieldwork.results.rows import ResultRow
from wiltwatch_app.fieldwork.work_orders.schemas import OrderTree
from wiltwatch_app.geo.local_frame import LocalFrame

# Beyond this distance plus the tree's `accuracy_m`, a point that names no order is another survey's tree.
MAX_DISTANCE_M = 100
# Within this distance, a point is the package's own and not a position that the crew measured.
_MIN_MEASURED_DISTANCE_M = 0.5


class Result(NamedTuple):
    tree: OrderTree | None
    """None for a new tree."""
    finding: str
    observed_at: datetime | None
    is_date_only: bool
    evidence: dict[str, Any]
    record_id: str
    """A hash of the row's values, which is the same whenever and in whichever format the row is sent."""


@dataclass(frozen=True)
class RowMatcher:
    order_id: int
    trees_by_number: Mapping[int, OrderTree]
    """Both mappings include merged trees, which map to their successors."""
    trees_by_id: Mapping[int, OrderTree]
    parser: CellParser
    time_zone: tzinfo | None
    now: datetime

    def find_tree(self, row: ResultRow) -> OrderTree | None:
        """Return the tree that `row` names, or None if it names none."""
        if (other_order_id := self.parser.parse_cell(row, "work_order")) not in (None, self.order_id):
            raise make_other_order_error(other_order_id, self.order_id)
        number, tree_id = self.parser.parse_cell(row, "number"), self.parser.parse_cell(row, "id")
        if number is None and tree_id is None:
            return None
        tree = self.trees_by_id.get(tree_id) if number is None else self.trees_by_number.get(number)
        if tree is None:
            label = f"id {tree_id}" if number is None else number
            raise InvalidInputError(
                "result_tree_not_in_order", t"Tree {label} is not in order {self.order_id}."
            )
        if tree_id is not None and self.trees_by_id.get(tree_id) is not tree:
            raise InvalidInputError(
                "result_id_mismatch", t"In this order, tree {number} does not have the id {tree_id}."
            )
        return tree

    def build_result(self, row: ResultRow, tree: OrderTree | None) -> Result:
        values = {column: self.parser.parse_cell(row, column) for column in RESULT_COLUMN_LABELS}
        finding, observed = values.pop("finding"), values.pop("observed_at")
        evidence = {name.removeprefix("field_"): value for name, value in values.items() if value is not None}
        if finding is None:
            raise InvalidInputError("result_no_finding", t"The row has results, but finding is empty.")
        if tree is None and finding not in (NEW_TREE, "pine_wilt"):
            raise InvalidInputError(
                "result_no_tree",
                t"The row has no tree number. To report a new tree, set finding to new_tree.",
            )
        if tree and finding == NEW_TREE:
            raise InvalidInputError("result_new_tree_numbered", t"A new tree has no number. Leave it empty.")
        if position := self._find_measured_position(row, tree):
            evidence = position | evidence
            if observed is None and row.waypoint_time:
                observed = self.parser.parse_time(row.waypoint_time.strip())
        if tree is None and "lon" not in evidence:
            raise InvalidInputError(
                "result_new_tree_no_position",
                t"A new tree needs lon and lat in WGS 84 or CGCS2000. GCJ-02 positions are not read.",
            )
        finding = finding if tree else NEW_TREE
        # The identifier as written still gives the same hash after the tree is merged into another.
        subject = self.parser.parse_cell(row, "number") or (tree and tree.number)
        time_key = (
            observed.timestamp() if isinstance(observed, datetime) and observed.tzinfo else str(observed)
        )
        key = json.dumps([self.order_id, subject, finding, time_key, evidence], sort_keys=True)
        return Result(
            tree,
            finding,
            self._resolve_time(observed) if observed else None,
            type(observed) is date,
            evidence,
            f"file-{hashlib.sha256(key.encode()).hexdigest()[:40]}",
        )

    def _find_measured_position(self, row: ResultRow, tree: OrderTree | None) -> dict[str, float] | None:
        """Return the row's `lon` and `lat` if the crew measured them. A package's rows have the tree's."""
        if tree and "work_order" in row.cells:
            return None
        lon, lat = self.parser.parse_cell(row, "lon"), self.parser.parse_cell(row, "lat")
        if lon is None or lat is None:
            return None
        if tree and tree.lon is not None and tree.lat is not None:
            distance_m = math.hypot(*LocalFrame(tree.lon, tree.lat).convert_to_metres([lon, lat])[0])
            if distance_m < _MIN_MEASURED_DISTANCE_M:
                return None
            if "id" not in row.cells and distance_m > MAX_DISTANCE_M + (tree.accuracy_m or 0):
                raise InvalidInputError(
                    "result_far_from_tree",
                    t"The point is {distance_m:.0f} m from tree {tree.number} and names no order, so it may "
                    t"be another order's. If it is this tree, add work_order: {self.order_id}.",
                )
        return {"lon": lon, "lat": lat}

    def _resolve_time(self, observed: date | datetime) -> datetime:
        """Return an aware time. A date stands for its noon, and today's date for the present."""
        if observed.year not in range(2000, self.now.year + 2):
            raise make_date_range_error(str(observed))
        if not isinstance(observed, datetime):
            observed = self.now if observed == self.parser.today else datetime.combine(observed, time(12))
        return (
            observed
            if observed.tzinfo
            else observed.replace(tzinfo=self.time_zone).astimezone(self.time_zone)
        )


def make_date_range_error(value: str) -> InvalidInputError:
    return InvalidInputError("result_date_range", t"observed_at {value[:10]} is in the future or too old.")


def make_other_order_error(other_order_id: int, order_id: int) -> InvalidInputError:
    return InvalidInputError(
        "result_other_order",
        t"This belongs to order {other_order_id}, not {order_id}. Send it to that order.",
    )
