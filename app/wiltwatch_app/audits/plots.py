"""Leasing, describing and completing the plots of an audit or of the sweep."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.audits.crowns import load_image_crowns
from wiltwatch_app.audits.schemas import PlotCard, PlotHandOut, PlotHandOutIn, PlotOut, PlotTree
from wiltwatch_app.audits.sweep import is_sweep_updating
from wiltwatch_app.core.errors import make_not_found_error
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.audits import Audit, Plot
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.corrections import CheckedArea
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees.views import build_box_columns
from wiltwatch_models.core.boxes import compute_intersection_area
from wiltwatch_models.core.detection import Box

# The page renews its lease every minute.
LEASE_DURATION = timedelta(minutes=5)
# Shows the whole of a crown whose centre is on the plot's edge.
_MARGIN_M = 6


def build_plot_query(survey_id: int, audit: Audit | None) -> Select[Plot]:
    """Select the plots of `audit`, without its reserve, or else those of the survey's sweep."""
    query = select(Plot).join(Image).where(Image.survey_id == survey_id)
    if audit is None:
        return query.where(Plot.audit_id.is_(None))
    return query.where(Plot.audit_id == audit.id, Plot.number <= audit.plot_count)


def assign_plots(db: Session, survey_id: int, request: PlotHandOutIn, reviewer: Account) -> PlotHandOut:
    """Renew the lease of `request.keep`, and lease the next incomplete plots that nobody else holds."""
    lock_survey(db, survey_id)
    audit = get_row(db, Audit, request.audit_id) if request.audit_id else None
    if audit and audit.survey_id != survey_id:
        raise make_not_found_error("audit", audit.id)
    now, holder = get_utc_now(), f"{reviewer.id}:{request.device}"
    open_query = build_plot_query(survey_id, audit).where(Plot.checked_area_id.is_(None))
    for plot in db.scalars(open_query.where(Plot.held_by == holder)):
        plot.held_until = now + LEASE_DURATION if plot.id in request.keep else now
    unkept_query = open_query.where(~build_in_clause(Plot.id, request.keep))
    unkept_count = db.execute(unkept_query.with_only_columns(func.count(Plot.id))).scalar_one()
    available_query = unkept_query.where(Plot.held_until.is_(None) | (Plot.held_until <= now))
    plots = db.scalars(available_query.order_by(Plot.id).limit(request.limit)).all()
    for plot in plots:
        plot.held_by, plot.held_until = holder, now + LEASE_DURATION
    return PlotHandOut(
        items=_load_plot_cards(db, survey_id, plots),
        other_plot_count=unkept_count - len(plots),
        updating=audit is None and is_sweep_updating(db, survey_id),
    )


def complete_plot(db: Session, plot_id: int, author: Account) -> Plot:
    """Record that the plot was searched in full, as a checked area. Repeating it changes nothing."""
    plot = _lock_plot(db, plot_id)
    if not plot.completed:
        area = CheckedArea(image_id=plot.image_id, account_id=author.id, **build_box_columns(plot.box))
        db.add(area)
        db.flush()
        plot.checked_area_id = area.id
    return plot


def reopen_plot(db: Session, plot_id: int) -> None:
    if area_id := _lock_plot(db, plot_id).checked_area_id:
        db.delete(db.get_one(CheckedArea, area_id))


def _lock_plot(db: Session, plot_id: int) -> Plot:
    lock_survey(db, get_row(db, Plot, plot_id).image.survey_id)
    db.expire_all()
    plot = get_row(db, Plot, plot_id)
    if plot.audit_id and plot.number > db.get_one(Audit, plot.audit_id).plot_count:
        raise make_not_found_error("plot", plot_id)
    return plot


def _load_plot_cards(db: Session, survey_id: int, plots: Sequence[Plot]) -> list[PlotCard]:
    crowns_by_image = load_image_crowns(db, survey_id, {plot.image for plot in plots})
    cards = []
    for plot in plots:
        window = _compute_surroundings(plot.box, plot.image.effective_gsd_m)
        crowns, boxes = crowns_by_image[plot.image_id]
        areas = compute_intersection_area(boxes, np.array([window]))
        visible_crowns = [crowns[index] for index in np.flatnonzero(areas > 0)]
        tree_query = select(Tree.id, Tree.number, Tree.status, Tree.verdict_id, Tree.view_count)
        tree_rows = db.execute(tree_query.where(Tree.id.in_(crown.tree_id for crown in visible_crowns)))
        fields_by_tree = {row.id: row._asdict() for row in tree_rows}
        cards.append(
            PlotCard(
                **dict(PlotOut.model_validate(plot)),
                image_name=plot.image.name,
                image_size=(plot.image.width, plot.image.height),
                gsd_m=plot.image.effective_gsd_m,
                surroundings=window,
                trees=[
                    PlotTree(**fields_by_tree[crown.tree_id], box=crown.box, has_view=crown.has_view)
                    for crown in visible_crowns
                ],
            )
        )
    return cards


def _compute_surroundings(box: Box, gsd_m: float) -> Box:
    x0, y0, x1, y1 = box
    side = round(max(x1 - x0, y1 - y0) + 2 * _MARGIN_M / gsd_m)
    left, top = round((x0 + x1 - side) / 2), round((y0 + y1 - side) / 2)
    return left, top, left + side, top + side
