"""The report's content in one language: its summary, and its tables in order."""

import math
from dataclasses import dataclass
from datetime import datetime

from wiltwatch_app.db.fieldwork import LabResult
from wiltwatch_app.fieldwork.reports.figures import ReportFigures
from wiltwatch_app.fieldwork.reports.totals import M2_PER_HA
from wiltwatch_web.display_names import get_display_labels
from wiltwatch_web.i18n import load_translations
from wiltwatch_web.reports.table_model import Cell, Quantity, Table
from wiltwatch_web.reports.totals_tables import TotalsTables


@dataclass(frozen=True)
class ReportDocument:
    title: str
    facts: list[tuple[str, Cell]]
    warnings: list[str]
    tables: list[Table]
    definitions: list[str]


def build_document(
    figures: ReportFigures, language: str, author: str | None, *, is_detailed: bool
) -> ReportDocument:
    """`author` is None for a draft. `is_detailed` adds the columns and tables that only the workbook has."""
    _ = load_translations(language).gettext
    totals_tables = TotalsTables(figures, language, is_detailed)
    tables = [
        *totals_tables.build_group_tables(),
        totals_tables.build_stage_table(),
        _build_crew_table(figures, language),
        _build_laboratory_table(figures, language),
        _build_audit_table(figures, language),
        totals_tables.build_compartment_table(),
    ]
    if is_detailed:
        tables += [totals_tables.build_attribute_table(), _build_sample_table(figures, language)]
    return ReportDocument(
        title=_("Pine wilt survey report"),
        facts=_list_facts(figures, language, author),
        warnings=_list_warnings(figures, language),
        tables=tables,
        definitions=[
            _(
                "“Confirmed” counts trees that a reviewer confirmed in the imagery, unless a ground check "
                "ruled them out. Only a laboratory can find the nematode."
            ),
            _(
                "“Felled” includes trees that are not confirmed. A count is left empty where no ground was "
                "searched."
            ),
            _("Where compartments overlap, the ground and its trees count once, in the smallest."),
        ],
    )


def _format_time(time: datetime) -> str:
    return time.astimezone().isoformat(" ", "minutes")


def _list_facts(figures: ReportFigures, language: str, author: str | None) -> list[tuple[str, Cell]]:
    _, total, flight = load_translations(language).gettext, figures.total, figures.flight
    is_dated = flight is not None and flight.is_dated
    return [
        (_("Survey"), figures.survey_name),
        (_("First image taken"), str(flight.started_at.astimezone().date()) if flight and is_dated else None),
        (_("Figures as of"), _format_time(figures.computed_at)),
        (_("Submitted by"), author or _("Not submitted: this is a draft")),
        (_("Images"), Quantity(figures.image_count)),
        (_("Ground searched, ha"), Quantity(figures.coverage.placed_m2 / M2_PER_HA, 2)),
        (
            _("Compartment ground not searched, ha"),
            Quantity(total.unsearched_ha, 2) if total.area_ha else None,
        ),
        (_("Confirmed"), Quantity(total.counts["confirmed"])),
        (_("Felled"), Quantity(total.counts["felled"])),
        (_("Still to fell"), Quantity(total.counts["to_fell"])),
        (_("Undecided"), Quantity(total.counts["undecided"])),
    ]


def _list_warnings(figures: ReportFigures, language: str) -> list[str]:
    _, coverage = load_translations(language).gettext, figures.coverage
    warnings = []
    if figures.is_generated:
        warnings.append(_("This survey is generated. It shows no real forest."))
    if count := figures.unsearched_image_count:
        text = _("Images that failed, were cancelled or are still waiting: %(count)s. They are not searched.")
        unsearched_warning = text % {"count": f"{count:,}"}
        warnings.append(unsearched_warning)
    if coverage.unplaced_m2 or coverage.unmeasured_image_count:
        warnings.append(_("Some images have no position or resolution. Their ground is in no area figure."))
    return warnings


def _build_crew_table(figures: ReportFigures, language: str) -> Table:
    _, words = load_translations(language).gettext, get_display_labels(language)
    headings = {
        "felled_count": _("Felled"),
        "assigned_count": _("Assigned"),
        "pending_count": words["item_state"]["pending"],
        "overdue_count": _("Overdue"),
        "sampled_count": _("Sampled"),
        "passed_count": words["inspection"]["passed"],
        "failed_count": words["inspection"]["failed"],
        "rework_count": words["task"]["rework"],
    }
    rows: list[list[Cell]] = [
        [
            crew.crew,
            *(Quantity(getattr(crew, name)) for name in headings),
            None if crew.pass_rate is None else Quantity(crew.pass_rate, 1, is_percentage=True),
        ]
        for crew in figures.crews
    ]
    if count := figures.uncredited_felled_count:
        rows.append([_("No crew of this survey"), Quantity(count), *[None] * len(headings)])
    notes = [] if rows else [_("No crew has worked in this survey.")]
    return Table(_("By crew"), [_("Crew"), *headings.values(), _("Pass rate")], rows, notes=notes)


def _build_laboratory_table(figures: ReportFigures, language: str) -> Table:
    _, labels = load_translations(language).gettext, get_display_labels(language)["lab_result"]
    header = [*(labels[result] for result in LabResult), _("All samples")]
    counts = [*(figures.total.counts[result] for result in LabResult), len(figures.samples)]
    return Table(_("Laboratory results"), header, [[Quantity(count) for count in counts]], label_count=0)


def _build_sample_table(figures: ReportFigures, language: str) -> Table:
    _, labels = load_translations(language).gettext, get_display_labels(language)["lab_result"]
    rows: list[list[Cell]] = []
    for sample in figures.samples:
        compartment = figures.trees[sample.tree_number].compartment
        rows.append(
            [
                sample.tree_number,
                compartment.name if compartment else None,
                sample.sample_id,
                labels[sample.result],
                _format_time(sample.observed_at),
            ]
        )
    header = [_("Tree"), _("Compartment"), _("Sample label"), _("Result"), _("Recorded")]
    return Table(_("Wood samples"), header, rows, label_count=len(header))


def _build_audit_table(figures: ReportFigures, language: str) -> Table:
    _, audit = load_translations(language).gettext, figures.audit
    title = _("Estimated misses")
    header = [_("Figure"), _("Estimate"), _("Lower 95% limit"), _("Upper 95% limit")]
    if audit is None or not audit.completed_plot_count:
        return Table(title, header, [], notes=[_("No audit has measured how many trees this survey missed.")])
    progress = _(
        "Audit plots searched: %(completed)s of %(drawn)s. Missed trees found in them, and now confirmed: "
        "%(found)s."
    ) % {"completed": audit.completed_plot_count, "drawn": audit.plot_count, "found": audit.found_tree_count}
    if not audit.bounded:
        return Table(
            title, header, [], notes=[progress, _("Too few plots are searched to give an estimate.")]
        )
    # Limits are rounded as on the audit's page: counts down to whole trees, and shares outwards.
    missed, recall = audit.missed_tree_count, audit.recall
    counts = (missed.estimate, math.floor(missed.low), math.floor(missed.high))
    low_percent, high_percent = (round(100 * share, 6) for share in (recall.low, recall.high))
    shares = (recall.estimate, math.floor(low_percent) / 100, math.ceil(high_percent) / 100)
    rows: list[list[Cell]] = [
        [label, *(None if value is None else Quantity(value, 0, is_percentage) for value in values)]
        for label, values, is_percentage in (
            (_("Trees missed before the audit"), counts, False),
            (_("Share of trees found before the audit"), shares, True),
        )
    ]
    scope = _(
        "The estimate covers the searched ground, and only crowns that a person can recognise in the imagery."
    )
    outdated_warning = _(
        "Images were added or removed after the audit was drawn, so it does not describe the whole survey."
    )
    return Table(
        title, header, rows, notes=[progress, scope, *([outdated_warning] if audit.outdated else [])]
    )
