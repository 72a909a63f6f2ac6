"""Drawing, extending and listing audits."""

import secrets
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.audits.ground import load_searched_image_ids
from wiltwatch_app.audits.plots import build_plot_query
from wiltwatch_app.audits.sampling import design_sample
from wiltwatch_app.audits.sampling_frame import AUDIT_PLOT_SIDE_M, build_sampling_frame
from wiltwatch_app.audits.schemas import MAX_PLOT_COUNT, AuditIn, AuditPlotOut, PlotOut
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.audits import Audit, Plot
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.bulk import insert_rows
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.trees import Tree, TreeStatus, build_live_tree_clauses
from wiltwatch_app.surveys import lock_survey


def draw_audit(context: AppContext, survey_id: int, audit_in: AuditIn, author: Account) -> int:
    """Create an audit and return its id. The frame is built first, so that it delays no other writer."""
    with context.database.open_read_session() as db:
        survey_name = get_row(db, Survey, survey_id).name
        frame = build_sampling_frame(db, context.storage, survey_id, AUDIT_PLOT_SIDE_M, excluded={})
    if not len(frame.regions):
        raise ConflictError("audit_no_ground", t"{survey_name} has no searched image to audit yet.")
    seed = secrets.randbelow(MAX_ID) if audit_in.seed is None else audit_in.seed
    plot_count = min(audit_in.plot_count, len(frame.regions))
    design = design_sample(frame.areas_m2, frame.suspicions, plot_count, np.random.default_rng(seed))
    indices = design.order[:MAX_PLOT_COUNT]
    plot_rows = frame.build_plot_rows(indices)
    with context.database.open_transaction() as db:
        lock_survey(db, survey_id)
        if not set(load_searched_image_ids(db, survey_id)).issuperset(frame.searched_image_ids):
            raise ConflictError(
                "audit_images_removed", t"Images left {survey_name} while the audit was drawn. Try again."
            )
        confirmed_query = select(Tree.id).where(
            *build_live_tree_clauses(survey_id), Tree.status == TreeStatus.CONFIRMED
        )
        audit = Audit(
            survey_id=survey_id,
            account_id=author.id,
            seed=seed,
            plot_count=plot_count,
            stratum_sizes=np.bincount(design.strata).tolist(),
            plot_strata=design.strata[indices].tolist(),
            image_ids=frame.searched_image_ids,
            confirmed_tree_ids=list(db.scalars(confirmed_query)),
        )
        db.add(audit)
        db.flush()
        insert_rows(db, Plot, [row | {"audit_id": audit.id} for row in plot_rows])
        return audit.id


def extend_audit(db: Session, audit: Audit, plot_count: int) -> None:
    """Raise the audit's total to `plot_count`, with the next plots of its random order."""
    lock_survey(db, audit.survey_id)
    db.refresh(audit)
    if min(plot_count, len(audit.plot_strata)) < audit.plot_count:
        raise ConflictError(
            "audit_cannot_shrink",
            t"plot_count is {plot_count}, but the audit has {audit.plot_count} plots and can only grow.",
        )
    audit.plot_count = min(plot_count, len(audit.plot_strata))


def list_audits(db: Session, survey_id: int, page: PageRequest) -> Sequence[Audit]:
    """Return one page of the survey's audits, newest first."""
    query = select(Audit).where(Audit.survey_id == survey_id)
    return db.scalars(page.paginate_query(query, Audit.id, descending=True)).all()


def list_audit_plots(db: Session, audit: Audit, page: PageRequest) -> list[AuditPlotOut]:
    sample_sizes = Counter(audit.plot_strata[: audit.plot_count])
    items = []
    for plot in db.scalars(page.paginate_query(build_plot_query(audit.survey_id, audit), Plot.number)):
        stratum = audit.plot_strata[plot.number - 1]
        probability = sample_sizes[stratum] / audit.stratum_sizes[stratum]
        fields = dict(PlotOut.model_validate(plot))
        items.append(AuditPlotOut(**fields, stratum=stratum, inclusion_probability=probability))
    return items
