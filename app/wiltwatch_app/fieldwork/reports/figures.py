"""All figures of a survey's report. The workbook and the printable page both render one `ReportFigures`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from wiltwatch_app.audits.results import load_survey_estimate
from wiltwatch_app.audits.schemas import AuditOut
from wiltwatch_app.compartments.attributes import list_attribute_names
from wiltwatch_app.compartments.service import list_compartments
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.fieldwork import FieldRecord, Finding
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Status, Survey
from wiltwatch_app.db.trees import Tree, build_live_tree_clauses
from wiltwatch_app.db.verdicts import Stage
from wiltwatch_app.fieldwork.crew_totals import CrewTotals, summarise_crews
from wiltwatch_app.fieldwork.evidence import build_record_query
from wiltwatch_app.fieldwork.reports import totals
from wiltwatch_app.fieldwork.reports.samples import Sample, list_samples
from wiltwatch_app.fieldwork.reports.totals import CompartmentTotals, CountedTree, Totals, sum_totals
from wiltwatch_app.review.coverage import Coverage, compute_coverage
from wiltwatch_app.trees.flight_times import Flight, load_flights

MAX_GROUP_LEVELS = 3
# Lower-case names of the township column and of the village column, in order of preference.
_DEFAULT_GROUP_COLUMNS = (
    ("township", "town", "乡镇名称", "乡镇名", "乡名", "乡镇", "乡", "镇", "xiang_name", "xiang"),
    ("village", "村名称", "村名", "行政村", "村", "cun_name", "cun"),
)


@dataclass(frozen=True)
class ReportFigures:
    """`total` is the sum of `compartments`, `outside` and `unlocated`. Its counts also sum `stages`."""

    survey_name: str
    is_generated: bool
    computed_at: datetime
    flight: Flight | None
    image_count: int
    unsearched_image_count: int
    coverage: Coverage
    attribute_names: list[str]
    group_by: list[str]
    compartments: list[CompartmentTotals]
    outside: Totals
    unlocated: Totals
    total: Totals
    stages: dict[Stage | None, Totals]
    trees: dict[int, CountedTree]
    crews: list[CrewTotals]
    uncredited_felled_count: int
    samples: list[Sample]
    audit: AuditOut | None


def compute_report_figures(db: Session, survey: Survey, group_by: Sequence[str]) -> ReportFigures:
    """`group_by` names attributes, outermost first. If empty, the township and village are used."""
    stored_compartments = list_compartments(db)
    attribute_names = list_attribute_names(compartment.attributes for compartment in stored_compartments)
    group_names = _resolve_group_names(group_by, attribute_names)
    compartments, samples = totals.remove_overlaps(stored_compartments), list_samples(db, survey.id)
    trees_by_number = totals.load_counted_trees(db, survey.id, compartments, samples)
    trees = trees_by_number.values()
    rows = totals.compute_compartment_totals(db, survey.id, compartments, trees)
    outside = sum_totals(tree.totals for tree in trees if tree.lon is not None and not tree.compartment)
    unlocated = sum_totals(tree.totals for tree in trees if tree.lon is None)
    image_query = select(func.count()).where(Image.survey_id == survey.id)
    is_unsearched = Image.current_run_id.is_(None) & (Image.status != Status.DONE)
    return ReportFigures(
        survey_name=survey.name,
        is_generated=survey.sample,
        computed_at=get_utc_now(),
        flight=load_flights(db, survey.id).get(survey.id),
        image_count=db.scalars(image_query).one(),
        unsearched_image_count=db.scalars(image_query.where(is_unsearched)).one(),
        coverage=compute_coverage(db, survey),
        attribute_names=attribute_names,
        group_by=group_names,
        compartments=rows,
        outside=outside,
        unlocated=unlocated,
        total=sum_totals([*(row.totals for row in rows), outside, unlocated]),
        stages={
            stage: sum_totals(tree.totals for tree in trees if tree.stage is stage)
            for stage in (*Stage, None)
        },
        trees=trees_by_number,
        crews=summarise_crews(db, survey.id),
        uncredited_felled_count=_count_uncredited_fellings(db, survey.id),
        samples=samples,
        audit=load_survey_estimate(db, survey.id),
    )


def _resolve_group_names(group_by: Sequence[str], attribute_names: list[str]) -> list[str]:
    if not group_by:
        by_lower_case = {name.lower(): name for name in attribute_names}
        matches = (
            [by_lower_case[name] for name in level if name in by_lower_case]
            for level in _DEFAULT_GROUP_COLUMNS
        )
        return [names[0] for names in matches if names]
    # An HTML form sends an empty value for a level that is not used.
    names = [name for name in dict.fromkeys(group_by) if name]
    if unknown_names := [name for name in names if name not in attribute_names]:
        attribute, known_names = unknown_names[0][:100], attribute_names or ["-"]
        raise InvalidInputError(
            "report_unknown_attribute",
            t"No compartment has the attribute {attribute}. Their attributes are: {known_names}.",
        )
    return names


def _count_uncredited_fellings(db: Session, survey_id: int) -> int:
    """Count the felled trees that no crew of `survey_id` is credited with."""
    credited_ids = (
        build_record_query(survey_id)
        .where(FieldRecord.finding == Finding.FELLED, FieldRecord.crew_id.is_not(None))
        .with_only_columns(Tree.id)
    )
    felled_ids = select(Tree.id).where(*build_live_tree_clauses(survey_id), Tree.felled)
    return len(set(db.scalars(felled_ids)) - set(db.scalars(credited_ids)))
