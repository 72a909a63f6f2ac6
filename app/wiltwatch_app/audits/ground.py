"""The ground that each image of a survey owns, and the ground that people have checked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import shapely
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from wiltwatch_app.audits.partition import assign_ground
from wiltwatch_app.db.corrections import CheckedArea
from wiltwatch_app.db.images import Image
from wiltwatch_app.geo.base import CAMERA_SOURCES
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.placement import Placement, load_placement

_SEGMENTS_PER_SIDE = 16

# Selects an image id, x0, y0, x1 and y1.
BoxQuery = Select[int, float, float, float, float]


def build_searched_image_query(survey_id: int) -> Select[Image]:
    clauses = Image.survey_id == survey_id, Image.current_run_id.is_not(None)
    return select(Image).where(*clauses).order_by(Image.id)


def load_searched_image_ids(db: Session, survey_id: int) -> list[int]:
    return list(db.scalars(build_searched_image_query(survey_id).with_only_columns(Image.id)))


def compute_owned_ground(images: Sequence[Image], spacing_m: float) -> dict[int, shapely.Geometry]:
    """Return, by id, the longitudes and latitudes that each of `images` with a footprint owns."""
    located_images = [image for image in images if image.footprint]
    if not located_images:
        return {}
    footprints = np.array([shapely.geometry.shape(image.footprint or {}) for image in located_images])
    frame = LocalFrame(*footprints[0].bounds[:2])
    owned_parts = assign_ground(
        list(shapely.transform(footprints, frame.convert_to_metres)),
        [image.position_source in CAMERA_SOURCES for image in located_images],
        spacing_m,
    )
    return {
        image.id: shapely.transform(part, frame.convert_to_lonlat)
        for image, part in zip(located_images, owned_parts, strict=True)
    }


def project_ground(placement: Placement, ground: shapely.Geometry) -> shapely.Geometry:
    """Return the region of the image, in whole pixels, that shows the polygons of `ground`."""
    if not ground.area:
        return shapely.Polygon()
    west, south, east, north = ground.bounds
    densified = shapely.segmentize(ground, max(east - west, north - south) / _SEGMENTS_PER_SIDE)
    projected = shapely.transform(densified, placement.project_lonlat)
    region = shapely.make_valid(projected, method="structure", keep_collapsed=False)
    frame = shapely.box(0, 0, placement.width, placement.height)
    return shapely.set_precision(shapely.intersection(region.buffer(0), frame, grid_size=1), 0)


def build_checked_box_query(survey_id: int) -> BoxQuery:
    columns = CheckedArea.image_id, CheckedArea.x0, CheckedArea.y0, CheckedArea.x1, CheckedArea.y1
    return select(*columns).join(Image).where(Image.survey_id == survey_id)


def load_pixel_regions(db: Session, queries: Iterable[BoxQuery]) -> dict[int, shapely.Geometry]:
    """Return the union of the boxes that `queries` select, by image id."""
    boxes = defaultdict(list)
    for query in queries:
        for image_id, x0, y0, x1, y1 in db.execute(query):
            boxes[image_id].append(shapely.box(x0, y0, x1, y1))
    return {image_id: shapely.union_all(image_boxes) for image_id, image_boxes in boxes.items()}


def locate_pixel_regions(db: Session, regions: Mapping[int, shapely.Geometry]) -> dict[int, shapely.Geometry]:
    """Transform `regions`, by image id, to longitudes and latitudes. Images with no footprint are absent."""
    ground_by_image = {}
    for image_id, region in regions.items():
        image = db.get_one(Image, image_id)
        placement = load_placement(image.placement) if image.footprint else None
        if placement and (ground := placement.transform_to_ground(region)):
            ground_by_image[image_id] = ground
    return ground_by_image


def load_checked_ground(db: Session, survey_id: int) -> list[shapely.Geometry]:
    """Return the checked areas in longitude and latitude. Those of different images may overlap."""
    regions = load_pixel_regions(db, [build_checked_box_query(survey_id)])
    return list(locate_pixel_regions(db, regions).values())
