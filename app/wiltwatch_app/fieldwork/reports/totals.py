"""Additive totals of a survey by compartment and by stage, in which each tree and hectare counts once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.compartments.service import CompartmentIndex, set_boundary
from wiltwatch_app.db.fieldwork import Compartment
from wiltwatch_app.db.trees import Tree, build_live_tree_clauses
from wiltwatch_app.db.verdicts import Stage
from wiltwatch_app.fieldwork.report import COUNT_CLAUSES, Outcome, build_compartment_reports
from wiltwatch_app.fieldwork.reports.samples import Sample

M2_PER_HA = 10_000
# A smaller remainder of a compartment that others cover is a rounding error.
_MIN_REMAINDER_FRACTION = 1e-6


@dataclass
class Totals:
    """`counts` has the keys of `COUNT_CLAUSES`, confirmed trees by `Stage`, and samples by `LabResult`."""

    counts: Counter[str] = field(default_factory=Counter)
    compartment_count: int = 0
    area_ha: float = 0
    searched_ha: float = 0

    @property
    def unsearched_ha(self) -> float:
        return max(0.0, self.area_ha - self.searched_ha)

    @property
    def is_surveyed(self) -> bool:
        """Whether the survey searched any of this ground, or has a tree on it."""
        return bool(self.searched_ha or self.counts)


@dataclass(frozen=True)
class CountedTree:
    lon: float | None
    lat: float | None
    stage: Stage | None
    compartment: Compartment | None
    totals: Totals


@dataclass(frozen=True)
class CompartmentTotals:
    compartment: Compartment
    outcome: Outcome
    totals: Totals


def sum_totals(items: Iterable[Totals]) -> Totals:
    result = Totals()
    for item in items:
        result.counts.update(item.counts)
        result.compartment_count += item.compartment_count
        result.area_ha += item.area_ha
        result.searched_ha += item.searched_ha
    return result


def remove_overlaps(compartments: Sequence[Compartment]) -> list[Compartment]:
    """Return `compartments` with disjoint boundaries, in the same order. The stored rows are not modified.

    Shared ground goes to the smallest compartment, and among equals to the newest. A compartment that has no
    ground left is omitted.
    """
    by_priority = sorted(compartments, key=lambda compartment: (compartment.area_m2, -compartment.id))
    boundaries = np.array([shapely.from_wkb(compartment.boundary_wkb) for compartment in by_priority], object)
    spatial_index, disjoint = shapely.STRtree(boundaries), []
    for rank, (compartment, boundary) in enumerate(zip(by_priority, boundaries, strict=True)):
        indices = spatial_index.query(boundary)
        candidates = boundaries[indices[indices < rank]]
        # The DE-9IM pattern selects the polygons whose interiors intersect, and not mere neighbours.
        overlapping = candidates[shapely.relate_pattern(boundary, candidates, "T********")]
        if not len(overlapping):
            disjoint.append(compartment)
            continue
        remainder = boundary.difference(shapely.union_all(overlapping))
        if remainder.area > _MIN_REMAINDER_FRACTION * boundary.area:
            copied_columns = ("id", "file_name", "name", "attributes")
            copy = Compartment(**{name: getattr(compartment, name) for name in copied_columns})
            set_boundary(copy, remainder)
            disjoint.append(copy)
    return sorted(disjoint, key=lambda compartment: compartment.id)


def load_counted_trees(
    db: Session, survey_id: int, compartments: Sequence[Compartment], samples: Sequence[Sample]
) -> dict[int, CountedTree]:
    """Return, by tree number, each live tree that adds to a count or has one of `samples`."""
    results_by_number = defaultdict(list)
    for sample in samples:
        results_by_number[sample.tree_number].append(sample.result)
    query = select(Tree.number, Tree.lon, Tree.lat, Tree.stage, *COUNT_CLAUSES.values())
    rows = db.execute(query.where(*build_live_tree_clauses(survey_id))).all()
    matches = CompartmentIndex(compartments).find_compartments(
        [row.lon for row in rows], [row.lat for row in rows]
    )
    trees = {}
    for (number, lon, lat, stage, *flags), compartment in zip(rows, matches, strict=True):
        counts = Counter(name for name, is_set in zip(COUNT_CLAUSES, flags, strict=True) if is_set)
        counts.update(results_by_number.get(number, ()))
        if stage and counts["confirmed"]:
            counts[stage] += 1
        if counts:
            trees[number] = CountedTree(lon, lat, stage, compartment, Totals(counts))
    return trees


def compute_compartment_totals(
    db: Session, survey_id: int, compartments: Sequence[Compartment], trees: Iterable[CountedTree]
) -> list[CompartmentTotals]:
    """Return the totals of each of the disjoint `compartments`.

    The counts come from `trees`, because the compartment report counts a tree on a shared edge on both sides.
    """
    counts_by_id: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for tree in trees:
        if tree.compartment:
            counts_by_id[tree.compartment.id].update(tree.totals.counts)
    reports, rows = build_compartment_reports(db, survey_id, compartments), []
    for compartment, report in zip(compartments, reports, strict=True):
        area_ha = compartment.area_m2 / M2_PER_HA
        totals = Totals(counts_by_id[compartment.id], 1, area_ha, area_ha * report.processed_share)
        rows.append(CompartmentTotals(compartment, report.outcome, totals))
    return rows


def group_totals(rows: Iterable[CompartmentTotals], names: Sequence[str]) -> dict[tuple[str, ...], Totals]:
    """Sum `rows` by the text of their attributes `names`. A missing value is "", and sorts last."""
    groups = defaultdict(list)
    for row in rows:
        attributes = row.compartment.attributes or {}
        groups[tuple(str(attributes.get(name, "")) for name in names)].append(row.totals)
    sorted_keys = sorted(groups, key=lambda key: [_get_sort_key(value) for value in key])
    return {key: sum_totals(groups[key]) for key in sorted_keys}


def _get_sort_key(value: str) -> tuple[bool, int, str]:
    """Order integers by magnitude, so that 2 precedes 10."""
    return not value, len(value) if value.isdecimal() else 0, value
