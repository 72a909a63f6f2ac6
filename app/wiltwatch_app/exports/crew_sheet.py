"""The crew's list of trees: its counts, and one page of the printable sheet."""

from dataclasses import dataclass

from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from wiltwatch_app.compartments import service as compartments
from wiltwatch_app.db.trees import Tree, TreeStatus
from wiltwatch_app.exports.queries import build_waypoint_filter, load_tree_rows
from wiltwatch_app.exports.rows import TreeRow
from wiltwatch_app.review.filters import TreeFilter
from wiltwatch_app.review.schemas import ViewOut, load_tree_cards

CREW_SHEET_PAGE_SIZE = 200


@dataclass(frozen=True)
class CrewSheet:
    rows: list[TreeRow]
    best_views: dict[int, ViewOut]  # by tree id
    preceding_count: int
    total_count: int


class CrewCounts(BaseModel):
    counts: dict[TreeStatus, int]
    unplaced: int = Field(description="How many of them have no position, and so no GPX waypoint.")


def count_crew_trees(db: Session, survey_id: int, tree_filter: TreeFilter) -> CrewCounts:
    query = select(Tree.status, func.count(), func.count(Tree.lon)).group_by(Tree.status)
    rows = db.execute(query.where(*build_waypoint_filter(db, survey_id, tree_filter))).all()
    return CrewCounts(
        counts=dict.fromkeys(TreeStatus, 0) | {status: count for status, count, _ in rows},
        unplaced=sum(count - located_count for _, count, located_count in rows),
    )


def load_crew_sheet(db: Session, survey_id: int, tree_filter: TreeFilter, after_number: int) -> CrewSheet:
    """Return the page of matching trees whose numbers follow `after_number`."""
    clauses = build_waypoint_filter(db, survey_id, tree_filter)
    compartment_index = compartments.CompartmentIndex(compartments.list_compartments_near_trees(db, clauses))
    rows = load_tree_rows(db, [*clauses, Tree.number > after_number], compartment_index, CREW_SHEET_PAGE_SIZE)
    total_count, preceding_count = db.execute(
        select(func.count(), func.count().filter(Tree.number <= after_number)).where(*clauses)
    ).one()
    cards = load_tree_cards(db, [row.id for row in rows])
    best_views = {card.id: card.views[0] for card in cards if card.views}
    return CrewSheet(rows, best_views, preceding_count, total_count)
