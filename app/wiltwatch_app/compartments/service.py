"""Storage of compartments, and point-in-compartment lookup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import Geod
from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.compartments.attributes import Attributes
from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.fieldwork import Compartment
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.geo.features import Feature
from wiltwatch_models.core.detection import Outline

_ELLIPSOID = Geod(ellps="WGS84")


@dataclass(frozen=True)
class BoundaryFile:
    file_name: str
    compartments: int


def save_compartments(
    db: Session,
    file_name: str,
    boundaries: Mapping[str, Outline],
    attributes_by_name: Mapping[str, Attributes],
) -> None:
    """Replace the compartments imported from `file_name`. One with an unchanged name keeps its id."""
    existing_by_name = {
        stored.name: stored for stored in db.scalars(select(Compartment).filter_by(file_name=file_name))
    }
    for name, boundary in boundaries.items():
        compartment = existing_by_name.pop(name, None) or Compartment(file_name=file_name, name=name)
        compartment.attributes = attributes_by_name.get(name, {})
        set_boundary(compartment, boundary)
        db.add(compartment)
    for compartment in existing_by_name.values():
        db.delete(compartment)


def set_boundary(compartment: Compartment, boundary: Outline) -> None:
    """Set the geometry, area and bounds of `compartment` from `boundary`, which is in WGS 84."""
    # GeoJSON and the signed geodesic area both require anticlockwise exterior rings.
    oriented = shapely.orient_polygons(boundary)
    compartment.boundary_wkb = oriented.wkb
    compartment.area_m2 = _ELLIPSOID.geometry_area_perimeter(oriented)[0]
    compartment.west, compartment.south, compartment.east, compartment.north = oriented.bounds


def list_boundary_files(db: Session) -> list[BoundaryFile]:
    query = select(Compartment.file_name, func.count()).group_by(Compartment.file_name)
    return [BoundaryFile(*row) for row in db.execute(query.order_by(Compartment.file_name))]


def delete_boundary_file(db: Session, file_name: str) -> None:
    if file_name not in {boundary_file.file_name for boundary_file in list_boundary_files(db)}:
        raise NotFoundError("boundary_file_not_found", t"No compartments came from {file_name}.")
    db.execute(delete(Compartment).filter_by(file_name=file_name))


def list_compartments(db: Session) -> Sequence[Compartment]:
    return db.scalars(select(Compartment).order_by(Compartment.id)).all()


def list_compartment_page(db: Session, page: PageRequest) -> Sequence[Compartment]:
    return db.scalars(page.paginate_query(select(Compartment), Compartment.id)).all()


def list_outline_features(db: Session, survey_id: int) -> list[Feature]:
    """Return a GeoJSON feature for each compartment near the survey's images."""
    return [
        Feature(
            type="Feature",
            geometry=shapely.from_wkb(compartment.boundary_wkb),
            properties={
                "id": compartment.id,
                "name": compartment.name,
                "attributes": compartment.attributes or {},
            },
        )
        for compartment in list_compartments_near_survey(db, survey_id)
    ]


def list_compartments_near_survey(db: Session, survey_id: int) -> Sequence[Compartment]:
    extent = select(func.min(Image.west), func.min(Image.south), func.max(Image.east), func.max(Image.north))
    return _list_compartments_in_bounds(db, *db.execute(extent.where(Image.survey_id == survey_id)).one())


def list_compartments_near_trees(
    db: Session, tree_clauses: Sequence[ColumnElement[bool]]
) -> Sequence[Compartment]:
    extent = select(func.min(Tree.lon), func.min(Tree.lat), func.max(Tree.lon), func.max(Tree.lat))
    return _list_compartments_in_bounds(db, *db.execute(extent.where(*tree_clauses)).one())


def _list_compartments_in_bounds(
    db: Session, west: float | None, south: float | None, east: float | None, north: float | None
) -> Sequence[Compartment]:
    if west is None:
        return []
    query = select(Compartment).where(
        Compartment.east >= west,
        Compartment.west <= east,
        Compartment.north >= south,
        Compartment.south <= north,
    )
    return db.scalars(query.order_by(Compartment.id)).all()


def build_compartment_clause(db: Session, compartment_id: int) -> ColumnElement[bool]:
    """Return a WHERE clause for the trees in a compartment.

    The point-in-polygon test runs in Python, because neither database supports it.
    """
    compartment = get_row(db, Compartment, compartment_id)
    candidates = db.execute(
        select(Tree.id, Tree.lon, Tree.lat).where(
            Tree.lon.between(compartment.west, compartment.east),
            Tree.lat.between(compartment.south, compartment.north),
        )
    )
    ids, lons, lats = np.array([tuple(row) for row in candidates], float).reshape(-1, 3).T
    is_inside = shapely.intersects_xy(shapely.from_wkb(compartment.boundary_wkb), lons, lats)
    return build_in_clause(Tree.id, ids[is_inside].astype(int).tolist())


class CompartmentIndex:
    """Spatial index from positions to compartments. Where compartments overlap, the smallest is used."""

    def __init__(self, compartments: Sequence[Compartment]) -> None:
        by_area = sorted(compartments, key=lambda compartment: compartment.area_m2)
        self._compartments = [*by_area, None]
        self._boundaries = [shapely.from_wkb(compartment.boundary_wkb) for compartment in by_area]
        self._index = shapely.STRtree(self._boundaries)
        shapely.prepare(self._index.geometries)

    def find_names(self, lons: ArrayLike, lats: ArrayLike) -> list[str | None]:
        return [match.name if match else None for match in self.find_compartments(lons, lats)]

    def find_compartments(self, lons: ArrayLike, lats: ArrayLike) -> list[Compartment | None]:
        lon, lat = np.asarray(lons, float), np.asarray(lats, float)
        match_indices = np.full(len(lon), len(self._boundaries))
        located = np.flatnonzero(~np.isnan(lon))
        if self._boundaries:
            point_indices, boundary_indices = self._index.query(shapely.points(lon[located], lat[located]))
            tree_indices = located[point_indices]
            is_inside = shapely.intersects_xy(
                self._index.geometries[boundary_indices], lon[tree_indices], lat[tree_indices]
            )
            np.minimum.at(match_indices, tree_indices[is_inside], boundary_indices[is_inside])
        return [self._compartments[index] for index in match_indices.tolist()]
