"""Survey coverage: the processed area, and the best image for a position."""

from datetime import datetime

import numpy as np
import shapely
from pydantic import BaseModel, Field
from pyproj import Geod
from shapely.geometry import shape
from sqlalchemy import BigInteger, cast, func, select
from sqlalchemy.orm import Session, undefer

from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.images import HAS_KNOWN_GSD, Image, Run
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.geo.placement import load_placement


class Coverage(BaseModel):
    placed_m2: float = Field(description="Ground that was searched, counted once where images overlap.")
    unplaced_m2: float = Field(description="The sum over searched images with a resolution but no position.")
    unmeasured_image_count: int = Field(description="Searched images of unknown resolution: in neither sum.")


class Spot(BaseModel):
    image_id: int
    image_name: str
    x: float
    y: float


# The union of thousands of footprints takes seconds, so it is cached until the survey's runs change.
_coverage_cache: dict[tuple[int, datetime], tuple[tuple[object, ...], Coverage]] = {}


def compute_coverage(db: Session, survey: Survey) -> Coverage:
    run_query = select(Run).join(Image, Image.current_run_id == Run.id).where(Image.survey_id == survey.id)
    # A late neighbour moves a footprint without a new run. An integer sum is independent of row order.
    bounds_sum = func.sum(cast((Image.west + Image.north) * 1e7, BigInteger))
    version = tuple(db.execute(run_query.with_only_columns(func.count(), func.sum(Run.id), bounds_sum)).one())
    key = survey.id, survey.created_at
    if key not in _coverage_cache or _coverage_cache[key][0] != version:
        area_query = run_query.with_only_columns(Run.ground, Run.gsd_m, Image.width, Image.height)
        rows = db.execute(area_query.where(HAS_KNOWN_GSD)).all()
        covered_region = shapely.union_all([shape(row.ground) for row in rows if row.ground])
        placed_m2 = Geod(ellps="WGS84").geometry_area_perimeter(shapely.orient_polygons(covered_region))[0]
        unplaced_m2 = sum(row.width * row.height * row.gsd_m**2 for row in rows if not row.ground)
        coverage = Coverage(
            placed_m2=placed_m2, unplaced_m2=unplaced_m2, unmeasured_image_count=version[0] - len(rows)
        )
        _coverage_cache[key] = version, coverage
    return _coverage_cache[key][1]


def find_best_image_position(db: Session, survey_id: int, lon: float, lat: float) -> Spot:
    """Return the pixel of (`lon`, `lat`) in the image where it is most central, to minimise parallax."""
    bounds_clauses = (Image.west <= lon, Image.east >= lon, Image.south <= lat, Image.north >= lat)
    image_query = select(Image).where(
        Image.survey_id == survey_id, Image.current_run_id.is_not(None), *bounds_clauses
    )
    candidates = []
    for image in db.scalars(image_query.options(undefer(Image.placement))):
        if placement := load_placement(image.placement):
            [(x, y)] = placement.project_lonlat([(lon, lat)])
            centre_offset = np.abs([x / image.width - 0.5, y / image.height - 0.5]).max()
            if centre_offset < 0.5:
                candidates.append((centre_offset, Spot(image_id=image.id, image_name=image.name, x=x, y=y)))
    if not candidates:
        raise NotFoundError("location_not_imaged", t"No image of this survey shows that place.")
    return min(candidates, key=lambda candidate: candidate[0])[1]


def list_ungeoreferenced_images(db: Session, survey_id: int, page: PageRequest) -> list[tuple[int, str]]:
    """Return one page of the ids and names of the processed images that have no position."""
    clauses = (Image.survey_id == survey_id, Image.current_run_id.is_not(None), Image.west.is_(None))
    query = page.paginate_query(select(Image.id, Image.name).where(*clauses), Image.id)
    return [(image_id, name) for image_id, name in db.execute(query)]
