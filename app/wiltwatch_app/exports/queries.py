"""Queries for the filtered tree list that every export format uses."""

from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, String, select, type_coerce
from sqlalchemy.orm import Session

from wiltwatch_app.compartments import service as compartments
from wiltwatch_app.db.database import Database
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import NEEDS_FELLING, Tree, TreeStatus
from wiltwatch_app.exports.outlines import load_geographic_outlines
from wiltwatch_app.exports.rows import Batch, TreeRow
from wiltwatch_app.review.filters import TreeFilter

BATCH_SIZE = 2000

Clauses = Sequence[ColumnElement[bool]]


def build_export_filter(db: Session, survey_id: int, tree_filter: TreeFilter) -> Clauses:
    """Return the WHERE clauses of `tree_filter`, excluding rejected trees unless it specifies a status."""
    clauses = tree_filter.build_clauses(db, survey_id)
    return clauses if tree_filter.status else [*clauses, Tree.status != TreeStatus.REJECTED]


def build_waypoint_filter(db: Session, survey_id: int, tree_filter: TreeFilter) -> Clauses:
    """Return the WHERE clauses of `tree_filter` for a crew's list.

    The status defaults to confirmed. Trees that are felled, gone or ruled out are excluded, unless
    `tree_filter` selects one of those states.
    """
    clauses = tree_filter.build_clauses(db, survey_id)
    if not tree_filter.status:
        clauses.append(Tree.status == TreeStatus.CONFIRMED)
    if not (
        tree_filter.felled or tree_filter.follow_up == "gone" or tree_filter.ground_check == "other_cause"
    ):
        clauses.append(NEEDS_FELLING)
    return clauses


def list_unlocated_numbers(db: Session, clauses: Clauses) -> Sequence[int]:
    """Return the numbers of the matching trees that have no position."""
    return db.scalars(select(Tree.number).where(*clauses, Tree.lon.is_(None)).order_by(Tree.number)).all()


def iter_tree_batches(database: Database, clauses: Clauses, outlines: bool = False) -> Iterator[Batch]:
    """Yield the matching trees in batches, ordered by number.

    At least one batch is yielded, so that a writer can create an empty file.
    """
    last_number = 0
    with database.open_read_session() as db:
        compartment_index = compartments.CompartmentIndex(
            compartments.list_compartments_near_trees(db, clauses)
        )
    while True:
        # A transaction for each batch, so that a slow download holds no connection.
        with database.open_read_session() as db:
            rows = load_tree_rows(db, [*clauses, Tree.number > last_number], compartment_index, BATCH_SIZE)
            batch = Batch(rows, load_geographic_outlines(db, rows) if outlines else None)
        yield batch
        if len(rows) < BATCH_SIZE:
            return
        last_number = rows[-1].number


def load_tree_rows(
    db: Session, clauses: Clauses, compartment_index: compartments.CompartmentIndex, limit: int
) -> list[TreeRow]:
    query = (
        select(Tree.id, Tree.number, type_coerce(Tree.status, String), Tree.score, Tree.crown_area_m2)
        .add_columns(Tree.lon, Tree.lat, Tree.accuracy_m, Tree.position_source)
        .add_columns(
            *(type_coerce(column, String) for column in (Tree.stage, Tree.predicted_stage, Tree.reason))
        )
        .add_columns(Tree.ground_check, Tree.felled, Tree.follow_up, Tree.field_note, Image.name)
        .outerjoin(Image, Image.id == Tree.image_id)
    )
    rows = db.connection().execute(query.where(*clauses).order_by(Tree.number).limit(limit)).all()
    compartment_names = compartment_index.find_names([row.lon for row in rows], [row.lat for row in rows])
    return [
        TreeRow._make(
            (
                *(tree_id, number, status, score and round(score, 3), area_m2 and round(area_m2, 2)),
                *(lon and round(lon, 8), lat and round(lat, 8), accuracy_m and round(accuracy_m, 2)),
                *(*other_columns, name),
            )
        )
        for (tree_id, number, status, score, area_m2, lon, lat, accuracy_m, *other_columns), name in zip(
            rows, compartment_names, strict=True
        )
    ]
