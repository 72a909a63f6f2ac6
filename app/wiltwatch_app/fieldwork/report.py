"""Per-compartment report of a survey, which distinguishes "no trees found" from "not covered"."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import shapely
from pydantic import BaseModel, Field
from sqlalchemy import SQLColumnExpression, case, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.audits.ground import load_checked_ground
from wiltwatch_app.audits.results import load_empty_domain_limit
from wiltwatch_app.compartments.attributes import Attributes
from wiltwatch_app.db.fieldwork import Compartment
from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Status
from wiltwatch_app.db.trees import (
    IS_GONE,
    IS_RULED_OUT,
    NEEDS_FELLING,
    Tree,
    TreeStatus,
    build_live_tree_clauses,
)

# Boundaries and footprints both have errors of a few metres, so slivers along an edge are ignored.
SLIVER_FRACTION = 0.01
# An audit makes a compartment clean if its upper 95% limit of missed trees is below this.
MAX_CLEAN_MISSES_PER_HA = 0.5

_IS_CASE = (Tree.status == TreeStatus.CONFIRMED) & ~IS_RULED_OUT
COUNT_CLAUSES: dict[str, SQLColumnExpression[bool]] = {
    "confirmed": _IS_CASE,
    "felled": Tree.felled,
    "undecided": Tree.status.in_((TreeStatus.SUSPECTED, TreeStatus.UNSURE)) & ~IS_RULED_OUT,
    "gone": IS_GONE & ~Tree.felled,
    "other_cause": IS_RULED_OUT,
    "to_fell": _IS_CASE & NEEDS_FELLING,
}


class Outcome(StrEnum):
    """The first that applies."""

    AFFECTED = "affected"
    UNDECIDED = "undecided"
    FAILED = "failed"
    PROCESSING = "processing"
    PARTLY_FLOWN = "partly_flown"
    NOTHING_DETECTED = "nothing_detected"
    CLEAN = "clean"
    NOT_FLOWN = "not_flown"


class CompartmentReport(BaseModel):
    id: int
    name: str
    file_name: str
    outcome: Outcome
    area_ha: float
    confirmed: int = Field(description="Leaves out trees that a ground check ruled out.")
    crown_area_m2: float = Field(description="Of the confirmed trees.")
    felled: int = Field(description="Whatever their verdict is now.")
    undecided: int = Field(description="Suspected or unsure.")
    processed_share: float = Field(description="The four shares of the compartment's ground add up to 1.")
    processing_share: float
    failed_share: float = Field(description="Shown only by images that failed or were cancelled.")
    not_flown_share: float
    gone: int = Field(description="Marked as gone, with no record of a felling.")
    other_cause: int = Field(description="Ruled out by a ground check.")
    to_fell: int = Field(description="Confirmed trees that are not felled or gone.")
    checked_share: float = Field(description="Ground that people searched in full: checked areas and plots.")
    max_missed_tree_count: float | None = Field(
        description="A complete audit's upper 95% limit, where the compartment was searched and has no "
        "confirmed or undecided tree."
    )
    attributes: Attributes = Field(description="Its non-empty columns in the boundary file.")


class Unplaced(BaseModel):
    """What no compartment's figures can hold, since nobody knows where it is."""

    trees: int
    failed_images: int


def build_compartment_reports(
    db: Session, survey_id: int, compartments: Sequence[Compartment]
) -> list[CompartmentReport]:
    tree_index, coverage_index = _TreeIndex(db, survey_id), _CoverageIndex(db, survey_id)
    checked_index = shapely.STRtree(load_checked_ground(db, survey_id))
    audit_limit = load_empty_domain_limit(db, survey_id)
    reports = []
    for compartment in compartments:
        boundary = shapely.from_wkb(compartment.boundary_wkb)
        totals = tree_index.compute_totals(boundary)
        processed, processing, failed = coverage_index.compute_fractions(boundary)
        not_flown = max(0.0, 1 - processed - processing - failed)
        checked = 1 - _subtract_layer(boundary, checked_index).area / boundary.area
        is_empty = processed >= 1 - SLIVER_FRACTION and not (totals["confirmed"] or totals["undecided"])
        missed_limit = audit_limit if is_empty else None
        has_evidence = checked >= 1 - SLIVER_FRACTION or (
            missed_limit is not None and missed_limit < MAX_CLEAN_MISSES_PER_HA * compartment.area_m2 / 10_000
        )
        conditions = {
            Outcome.AFFECTED: totals["confirmed"] > 0,
            Outcome.UNDECIDED: totals["undecided"] > 0,
            Outcome.FAILED: failed > SLIVER_FRACTION,
            Outcome.PROCESSING: processing > SLIVER_FRACTION,
            Outcome.PARTLY_FLOWN: SLIVER_FRACTION < processed < 1 - SLIVER_FRACTION,
            Outcome.NOTHING_DETECTED: is_empty and not has_evidence,
            Outcome.CLEAN: is_empty and has_evidence,
        }
        reports.append(
            CompartmentReport(
                id=compartment.id,
                name=compartment.name,
                file_name=compartment.file_name,
                outcome=next(
                    (outcome for outcome, is_met in conditions.items() if is_met), Outcome.NOT_FLOWN
                ),
                area_ha=round(compartment.area_m2 / 10_000, 2),
                crown_area_m2=round(totals["crown_area_m2"], 1),
                **{name: round(totals[name]) for name in COUNT_CLAUSES},
                processed_share=round(processed, 4),
                processing_share=round(processing, 4),
                failed_share=round(failed, 4),
                not_flown_share=round(not_flown, 4),
                checked_share=round(max(0.0, checked), 4),
                max_missed_tree_count=None if missed_limit is None else round(missed_limit, 1),
                attributes=compartment.attributes or {},
            )
        )
    return reports


def count_unlocated_items(db: Session, survey_id: int) -> Unplaced:
    tree_count_query = select(func.count()).where(
        *build_live_tree_clauses(survey_id), Tree.status != TreeStatus.REJECTED, Tree.lon.is_(None)
    )
    image_count_query = select(func.count()).where(
        Image.survey_id == survey_id, Image.status == Status.FAILED, Image.footprint.is_(None)
    )
    return Unplaced(
        trees=db.execute(tree_count_query).scalar_one(),
        failed_images=db.execute(image_count_query).scalar_one(),
    )


class _TreeIndex:
    def __init__(self, db: Session, survey_id: int) -> None:
        area_m2 = case((_IS_CASE, func.coalesce(Tree.crown_area_m2, 0)), else_=0)
        query = select(Tree.lon, Tree.lat, area_m2, *COUNT_CLAUSES.values()).where(
            *build_live_tree_clauses(survey_id), Tree.lon.is_not(None)
        )
        rows = np.array([tuple(row) for row in db.execute(query)], float).reshape(-1, 3 + len(COUNT_CLAUSES))
        self._index = shapely.STRtree(shapely.points(rows[:, :2]))
        self._values = rows[:, 2:]

    def compute_totals(self, boundary: shapely.Geometry) -> dict[str, float]:
        """Return the confirmed `crown_area_m2` and each count of `COUNT_CLAUSES` within `boundary`."""
        totals = self._values[self._index.query(boundary, predicate="intersects")].sum(axis=0)
        return dict(zip(("crown_area_m2", *COUNT_CLAUSES), totals.tolist(), strict=True))


class _CoverageIndex:
    def __init__(self, db: Session, survey_id: int) -> None:
        query = select(Image.status, Image.footprint, Run.ground).outerjoin(
            Run, Run.id == Image.current_run_id
        )
        regions_by_status: defaultdict[Status, list[dict[str, Any]]] = defaultdict(list)
        for status, footprint, processed_region in db.execute(query.where(Image.survey_id == survey_id)):
            # The current run remains valid while the image is reprocessed, even if reprocessing fails.
            if processed_region:
                regions_by_status[Status.DONE].append(processed_region)
            elif footprint and status is not Status.DONE:
                regions_by_status[Status.RUNNING if status in UNFINISHED_STATUSES else Status.FAILED].append(
                    footprint
                )
        self._layers = [
            _build_spatial_index(regions_by_status[status])
            for status in (Status.DONE, Status.RUNNING, Status.FAILED)
        ]

    def compute_fractions(self, boundary: shapely.Geometry) -> list[float]:
        """Return the fractions of `boundary` that are processed, in progress and failed, in that order of
        precedence.

        Areas are in square degrees, which is sufficient for a ratio.
        """
        remainder, fractions = boundary, []
        for layer in self._layers:
            previous_area = remainder.area
            remainder = _subtract_layer(remainder, layer)
            fractions.append(max(0.0, previous_area - remainder.area) / boundary.area)
        return fractions


def _subtract_layer(region: shapely.Geometry, layer: shapely.STRtree) -> shapely.Geometry:
    indices = layer.query(region)
    return region.difference(shapely.union_all(layer.geometries[indices])) if len(indices) else region


def _build_spatial_index(geometries: Iterable[dict[str, Any]]) -> shapely.STRtree:
    return shapely.STRtree([shapely.geometry.shape(geometry) for geometry in geometries])
