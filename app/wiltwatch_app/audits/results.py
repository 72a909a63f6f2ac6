"""An audit's result, computed from the trees that are now in its plots."""

from collections.abc import Mapping, Sequence

import numpy as np
import shapely
from sqlalchemy import exists, select
from sqlalchemy.orm import Session, contains_eager

from wiltwatch_app.audits import estimation
from wiltwatch_app.audits.crowns import Crown, ImageCrowns, load_image_crowns
from wiltwatch_app.audits.ground import load_searched_image_ids
from wiltwatch_app.audits.plots import build_plot_query
from wiltwatch_app.audits.schemas import AuditOut, IntervalOut
from wiltwatch_app.db.audits import Audit, Plot
from wiltwatch_app.db.trees import Tree, TreeState, TreeStatus
from wiltwatch_models.core.boxes import compute_box_centers


def describe_audit(db: Session, audit: Audit) -> AuditOut:
    baseline_ids = _load_baseline_ids(db, audit)
    sample = _load_sample(db, audit, baseline_ids)
    missed_count = estimation.estimate_missed_count(sample)
    return AuditOut(
        id=audit.id,
        survey_id=audit.survey_id,
        seed=audit.seed,
        author=audit.account.name,
        created_at=audit.created_at,
        plot_count=audit.plot_count,
        completed_plot_count=int(sample.is_complete.sum()),
        survey_plot_count=sum(audit.stratum_sizes),
        confirmed_tree_count=len(baseline_ids),
        found_tree_count=int(sample.found_counts.sum()),
        undecided_tree_count=int(sample.undecided_counts.sum()),
        recall=IntervalOut.model_validate(estimation.compute_recall(len(baseline_ids), missed_count)),
        missed_tree_count=IntervalOut.model_validate(missed_count),
        bounded=sample.is_bounded,
        additional_plot_count=estimation.count_plots_to_halve_interval(sample, np.array(audit.plot_strata)),
        outdated=_is_audit_outdated(db, audit),
    )


def load_survey_estimate(db: Session, survey_id: int) -> AuditOut | None:
    """Return the result of the survey's current audit, or None if it has no audit."""
    audit = _find_current_audit(db, survey_id)
    return describe_audit(db, audit) if audit else None


def load_empty_domain_limit(db: Session, survey_id: int) -> float | None:
    """Return the upper 95% limit of the missed trees in any area that has no confirmed or undecided tree.

    Return None unless the survey's current audit is complete and covers all its images.
    """
    audit = _find_current_audit(db, survey_id)
    if audit is None or _is_audit_outdated(db, audit):
        return None
    sample = _load_sample(db, audit, _load_baseline_ids(db, audit))
    return estimation.compute_empty_domain_limit(sample) if sample.is_complete.all() else None


def _find_current_audit(db: Session, survey_id: int) -> Audit | None:
    """Return the newest audit that has a completed plot, or else the newest."""
    is_started = exists().where(Plot.audit_id == Audit.id, Plot.checked_area_id.is_not(None))
    query = select(Audit).where(Audit.survey_id == survey_id)
    return db.scalar(query.order_by(is_started.desc(), Audit.id.desc()).limit(1))


def _is_audit_outdated(db: Session, audit: Audit) -> bool:
    return load_searched_image_ids(db, audit.survey_id) != audit.image_ids


def _load_baseline_ids(db: Session, audit: Audit) -> set[int]:
    """Return the live confirmed trees that were confirmed before `audit`, or have absorbed one that was."""
    tree_query = select(Tree.id).where(Tree.survey_id == audit.survey_id)
    merged_query = tree_query.add_columns(Tree.merged_into_id).where(Tree.state == TreeState.MERGED)
    successor_ids = {row.id: row.merged_into_id for row in db.execute(merged_query)}
    confirmed_query = tree_query.where(Tree.state == TreeState.LIVE, Tree.status == TreeStatus.CONFIRMED)
    earlier_ids = {successor_ids.get(tree_id, tree_id) for tree_id in audit.confirmed_tree_ids}
    return set(db.scalars(confirmed_query)) & earlier_ids


def _load_sample(db: Session, audit: Audit, baseline_ids: set[int]) -> estimation.PlotSample:
    query = build_plot_query(audit.survey_id, audit).where(Plot.checked_area_id.is_not(None))
    plots = db.scalars(query.options(contains_eager(Plot.image)).order_by(Plot.number)).all()
    crowns_by_image = load_image_crowns(db, audit.survey_id, {plot.image for plot in plots})
    is_complete = np.isin(np.arange(audit.plot_count) + 1, [plot.number for plot in plots])
    found_counts, undecided_counts = np.zeros(audit.plot_count), np.zeros(audit.plot_count)
    for crown, plot in _assign_crowns_to_plots(plots, crowns_by_image):
        if crown.status is TreeStatus.CONFIRMED:
            found_counts[plot.number - 1] += crown.tree_id not in baseline_ids
        elif crown.status is not TreeStatus.REJECTED:
            undecided_counts[plot.number - 1] += 1
    strata = np.array(audit.plot_strata[: audit.plot_count])
    return estimation.PlotSample(
        np.array(audit.stratum_sizes), strata, is_complete, found_counts, undecided_counts
    )


def _assign_crowns_to_plots(
    plots: Sequence[Plot], crowns_by_image: Mapping[int, ImageCrowns]
) -> list[tuple[Crown, Plot]]:
    """Pair each tree with one plot that holds its centre. Parallax can put it in plots of two photos."""
    pairs: dict[int, tuple[Crown, Plot]] = {}
    for plot in plots:
        crowns, boxes = crowns_by_image[plot.image_id]
        x, y = compute_box_centers(boxes).T
        is_inside = (x >= plot.x0) & (x < plot.x1) & (y >= plot.y0) & (y < plot.y1)
        if plot.outline:
            is_inside &= shapely.intersects_xy(shapely.geometry.shape(plot.outline), x, y)
        for index in np.flatnonzero(is_inside):
            pairs.setdefault(crowns[index].tree_id, (crowns[index], plot))
    return list(pairs.values())
