"""Survey statistics, and a compact encoding of tree positions for the map."""

from pydantic import BaseModel, Field
from sqlalchemy import BigInteger, String, cast, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, TreeStatus, build_live_tree_clauses
from wiltwatch_app.review.filters import TreeFilter
from wiltwatch_app.review.image_counts import ImageCounts, count_images
from wiltwatch_models.core.detection import Box

UNITS_PER_DEGREE = 10_000_000


class Summary(BaseModel):
    trees: int
    counts: dict[TreeStatus, int]
    confirmed_crown_area_m2: float = Field(description="The sum over the confirmed trees of known area.")
    unmeasured_confirmed_count: int = Field(description="Confirmed trees whose resolution is unknown.")
    images: ImageCounts
    bounds: Box | None = Field(description="West, south, east and north of the searched images.")


class TreePoints(BaseModel):
    points: dict[TreeStatus, str] = Field(
        description="For each status, `id,lon,lat,id,lon,lat,...` with degrees in ten-millionths.",
        examples=[{"confirmed": "240,1206214000,361893000"}],
    )
    unplaced: int = Field(description="Matching trees that have no position, and so no point.")


def summarise_survey(db: Session, survey_id: int) -> Summary:
    live_clauses = build_live_tree_clauses(survey_id)
    tree_count_query = select(Tree.status, func.count()).where(*live_clauses).group_by(Tree.status)
    counts = dict.fromkeys(TreeStatus, 0) | dict(db.execute(tree_count_query).all())
    area_query = select(func.sum(Tree.crown_area_m2), func.count() - func.count(Tree.crown_area_m2))
    area_m2, unmeasured_count = db.execute(
        area_query.where(*live_clauses, Tree.status == TreeStatus.CONFIRMED)
    ).one()
    bounds_columns = func.min(Image.west), func.min(Image.south), func.max(Image.east), func.max(Image.north)
    processed_clauses = Image.survey_id == survey_id, Image.current_run_id.is_not(None)
    west, south, east, north = db.execute(select(*bounds_columns).where(*processed_clauses)).one()
    return Summary(
        bounds=None if west is None else (west, south, east, north),
        trees=sum(counts.values()),
        counts=counts,
        confirmed_crown_area_m2=area_m2 or 0,
        unmeasured_confirmed_count=unmeasured_count,
        images=count_images(db, survey_id),
    )


def load_tree_points(db: Session, survey_id: int, tree_filter: TreeFilter) -> TreePoints:
    # The database builds the string. Creating a Python object for each of 50,000 trees is much slower.
    lon, lat = (
        cast(cast(degrees * UNITS_PER_DEGREE, BigInteger), String) for degrees in (Tree.lon, Tree.lat)
    )
    encoded_points = func.aggregate_strings(cast(Tree.id, String) + "," + lon + "," + lat, ",")
    query = select(Tree.status, encoded_points, func.count() - func.count(Tree.lon)).group_by(Tree.status)
    rows = db.execute(query.where(*tree_filter.build_clauses(db, survey_id))).all()
    return TreePoints(
        points={status: text for status, text, _ in rows if text}, unplaced=sum(count for _, _, count in rows)
    )
