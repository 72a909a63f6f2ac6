"""The report's tables of additive totals: by attribute, by compartment and by stage."""

from collections.abc import Sequence
from dataclasses import replace

from wiltwatch_app.db.fieldwork import LabResult
from wiltwatch_app.db.verdicts import Stage
from wiltwatch_app.fieldwork.reports.figures import ReportFigures
from wiltwatch_app.fieldwork.reports.totals import Totals, group_totals, sum_totals
from wiltwatch_web.display_names import get_display_labels
from wiltwatch_web.i18n import load_translations
from wiltwatch_web.reports.table_model import Cell, Quantity, Table

# Above this number, the compartments that a survey does not touch share one row.
MAX_UNSURVEYED_ROWS = 500
# An attribute with more distinct values is a measurement or an identifier, unless it is requested.
MAX_AUTOMATIC_GROUPS = 200

type LabelledTotals = tuple[Sequence[Cell], Totals]


class TotalsTables:
    """`is_detailed` adds the columns that do not fit a printed page: stages, all results and attributes."""

    def __init__(self, figures: ReportFigures, language: str, is_detailed: bool) -> None:
        self._figures, self._is_detailed = figures, is_detailed
        self.gettext, self._words = load_translations(language).gettext, get_display_labels(language)
        _, words = self.gettext, self._words
        self._count_headings = {
            "confirmed": _("Confirmed"),
            **({stage.value: words["stage"][stage] for stage in Stage} if is_detailed else {}),
            "felled": _("Felled"),
            "to_fell": _("Still to fell"),
            "gone": _("Gone"),
            "undecided": _("Undecided"),
            "other_cause": _("Another cause"),
            **{
                result.value: words["lab_result"][result]
                for result in (LabResult if is_detailed else [LabResult.POSITIVE])
            },
        }

    def build_group_tables(self) -> list[Table]:
        """Return one table for each level of `group_by`, so that the first has the subtotals of the next."""
        _, group_by, tables = self.gettext, self._figures.group_by, []
        for level in range(1, len(group_by) + 1):
            rows = self._list_groups(group_by[:level])
            title = _("Totals, level %(level)s") % {"level": level}
            caption = _("By %(names)s") % {"names": " / ".join(group_by[:level])}
            tables.append(replace(self._build_ground_table(title, group_by[:level], rows), caption=caption))
        return tables

    def build_attribute_table(self) -> Table:
        """Return the totals by each attribute that groups compartments, one after another."""
        _, compartments = self.gettext, self._figures.compartments
        rows: list[list[Cell]] = []
        for name in self._figures.attribute_names:
            values = {(row.compartment.attributes or {}).get(name) for row in compartments}
            if len(values) <= MAX_AUTOMATIC_GROUPS:
                groups = [*self._list_groups([name]), *self._list_remainders()]
                rows += ([name, *labels, *self._format_totals(totals)] for labels, totals in groups)
        return Table(_("By each attribute"), [_("Attribute"), _("Value"), *self._list_headings()], rows, 2)

    def build_compartment_table(self) -> Table:
        _, compartments = self.gettext, self._figures.compartments
        names = self._figures.attribute_names if self._is_detailed else self._figures.group_by[-1:]
        unsurveyed = [row.totals for row in compartments if not row.totals.is_surveyed]
        # On paper, the tables by attribute already account for the compartments that were not flown.
        max_row_count = MAX_UNSURVEYED_ROWS if self._is_detailed or not names else 0
        is_collapsed = len(unsurveyed) > max_row_count
        rows: list[LabelledTotals] = [
            (
                [
                    row.compartment.name,
                    *map((row.compartment.attributes or {}).get, names),
                    self._words["outcome"][row.outcome],
                ],
                row.totals,
            )
            for row in compartments
            if row.totals.is_surveyed or not is_collapsed
        ]
        if is_collapsed:
            label = _("Compartments not searched: %(count)s") % {"count": f"{len(unsurveyed):,}"}
            rows.append(([label], sum_totals(unsurveyed)))
        return self._build_ground_table(_("Compartments"), [_("Compartment"), *names, _("Result")], rows)

    def build_stage_table(self) -> Table:
        _, figures = self.gettext, self._figures
        names = [name for name in self._count_headings if name not in Stage]
        labelled_totals = [
            (self._words["stage"][stage] if stage else _("Stage not recorded"), totals)
            for stage, totals in figures.stages.items()
        ]
        rows: list[list[Cell]] = [
            [label, *(Quantity(totals.counts[name]) for name in names)]
            for label, totals in [*labelled_totals, (_("Total"), figures.total)]
        ]
        header = [_("Stage"), *(self._count_headings[name] for name in names)]
        return Table(_("By stage"), header, rows, has_total_row=True)

    def _list_groups(self, names: Sequence[str]) -> list[LabelledTotals]:
        _ = self.gettext
        groups = group_totals(self._figures.compartments, names)
        return [([value or _("(no value)") for value in key], totals) for key, totals in groups.items()]

    def _list_remainders(self) -> list[LabelledTotals]:
        """Return the rows of the trees that are in no compartment."""
        _, figures = self.gettext, self._figures
        rows = [(_("Outside every compartment"), figures.outside), (_("No position"), figures.unlocated)]
        return [([label], totals) for label, totals in rows if totals.counts]

    def _build_ground_table(self, title: str, headings: Sequence[str], rows: list[LabelledTotals]) -> Table:
        _ = self.gettext
        all_rows = [*rows, *self._list_remainders(), ([_("Total")], self._figures.total)]
        cells: list[list[Cell]] = [
            [*labels, *[None] * (len(headings) - len(labels)), *self._format_totals(totals)]
            for labels, totals in all_rows
        ]
        return Table(title, [*headings, *self._list_headings()], cells, len(headings), has_total_row=True)

    def _list_headings(self) -> list[str]:
        _ = self.gettext
        return [_("Area, ha"), _("Not searched, ha"), *self._count_headings.values()]

    def _format_totals(self, totals: Totals) -> list[Cell]:
        areas_ha = (totals.area_ha, totals.unsearched_ha)
        return [
            *(Quantity(area_ha, 2) if totals.compartment_count else None for area_ha in areas_ha),
            # A zero would state that the ground was searched.
            *(Quantity(totals.counts[name]) if totals.is_surveyed else None for name in self._count_headings),
        ]
