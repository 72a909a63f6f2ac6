"""Conversion of one image's labels to trees and verdicts. The caller must hold the survey lock."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import shapely
from pydantic import BaseModel, Field
from shapely.geometry import mapping, shape
from sqlalchemy import exists, insert, select
from sqlalchemy.orm import Session, joinedload

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.corrections import CheckedArea, Correction
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, TreeStatus, View
from wiltwatch_app.db.verdicts import Decision, Stage, Verdict
from wiltwatch_app.labels.imports.readers import LabeledImage
from wiltwatch_app.ranking.scheduling import request_ranking
from wiltwatch_app.tasks.queue import Priority
from wiltwatch_app.trees import denormalization, lifecycle
from wiltwatch_app.trees.imported_trees import generate_import_verdict_id, is_import_verdict_id
from wiltwatch_app.trees.scheduling import has_neighbours, request_linking
from wiltwatch_app.trees.state import apply_verdict
from wiltwatch_app.trees.views import Mask, build_box_columns, build_position_columns
from wiltwatch_models.core.boxes import make_box_array, match_boxes
from wiltwatch_models.core.detection import DISEASED, Box
from wiltwatch_models.core.source import Window
from wiltwatch_models.datasets.voc import VocObject

MAX_DISAGREEMENTS_LISTED = 1000


class Disagreement(BaseModel):
    tree_id: int
    number: int
    image_name: str
    about: Literal["verdict", "shape"]
    status: TreeStatus = Field(description="The tree's, before the import.")
    imported: Decision


class ImportCounts(BaseModel):
    """Import statistics. Each label increments exactly one counter."""

    added: int = Field(0, description="New trees.")
    updated: int = Field(
        0, description="Trees that took the label's verdict or shape where nobody had set one."
    )
    unchanged: int = Field(0, description="Trees that already agreed with their label.")
    kept: int = Field(0, description="Trees that disagree with their label, and stay as they were.")
    overwritten: int = Field(0, description="Trees that disagreed, and now follow their label.")
    withdrawn: int = Field(
        0, description="Labels of an earlier import that are now ignored, and were undone."
    )
    disagreements: list[Disagreement] = Field(
        [], description=f"The first {MAX_DISAGREEMENTS_LISTED:,} of the kept or overwritten."
    )


class _LabelVerdict(NamedTuple):
    decision: Decision
    stage: Stage | None = None


@dataclass(frozen=True)
class LabelImporter:
    account: Account
    note: str
    overwrite: bool
    counts: ImportCounts

    def import_image_labels(self, db: Session, image: Image, labeled_image: LabeledImage) -> None:
        query = select(View).where(View.image_id == image.id).options(joinedload(View.tree)).order_by(View.id)
        views = list(db.scalars(query.execution_options(populate_existing=True)))
        matches = _match_labels_to_views(db, image, views, labeled_image)
        shape_updates: list[tuple[View, VocObject]] = []
        verdict_updates: list[tuple[View, _LabelVerdict]] = []
        for index, annotation in enumerate(labeled_image.objects):
            label_verdict = _get_label_verdict(annotation, labeled_image)
            if (view := matches.get(index)) is None:
                view, (apply_decision, apply_shape) = View(image_id=image.id), (True, True)
                self.counts.added += 1
            else:
                apply_decision, apply_shape = self._reconcile_label(
                    view, annotation, label_verdict, labeled_image, image
                )
            if apply_shape:
                shape_updates.append((view, annotation))
            if apply_decision:
                verdict_updates.append((view, label_verdict))
        if shape_updates or verdict_updates:
            self._save_changes(db, image, shape_updates, verdict_updates, drawn=labeled_image.origin is None)

    def add_checked_area(self, db: Session, image: Image, window: Window) -> None:
        """Record `window` as fully checked, unless an existing checked area contains it."""
        area = CheckedArea
        contains_window = (
            area.x0 <= window.x0,
            area.y0 <= window.y0,
            area.x1 >= window.x1,
            area.y1 >= window.y1,
        )
        if not db.scalar(select(exists().where(area.image_id == image.id, *contains_window))):
            db.add(
                CheckedArea(
                    image_id=image.id, account_id=self.account.id, imported=True, **build_box_columns(window)
                )
            )

    def _reconcile_label(
        self,
        view: View,
        annotation: VocObject,
        label_verdict: _LabelVerdict,
        labeled_image: LabeledImage,
        image: Image,
    ) -> tuple[bool, bool]:
        """Count the label, and return whether to apply its verdict and whether to apply its shape."""
        tree = view.tree if view.tree_id else None
        decision, stage = label_verdict
        decision_differs = tree is None or tree.status.value != decision.value
        # A label without a stage leaves the tree's stage as it is.
        verdict_differs = decision_differs or (tree is not None and stage not in (None, tree.stage))
        # The label of a crown that extends beyond the tile is truncated at the tile's edge.
        is_truncated = _clip_box(view.box, labeled_image.window) != _clip_box(
            view.box, Window(0, 0, image.width, image.height)
        )
        shape_differs = not is_truncated and not _has_same_shape(view, annotation, labeled_image)
        # An undone verdict counts too, because a reviewer cleared it deliberately.
        has_verdict = tree is not None and (tree.verdict_id if decision_differs else tree.stage) is not None
        overrides_verdict = verdict_differs and has_verdict
        is_withdrawn = tree and tree.status == TreeStatus.SUSPECTED and is_import_verdict_id(tree.verdict_id)
        if tree and not is_withdrawn and (overrides_verdict or (shape_differs and view.edited)):
            if len(self.counts.disagreements) < MAX_DISAGREEMENTS_LISTED:
                self.counts.disagreements.append(
                    Disagreement(
                        tree_id=tree.id,
                        number=tree.number,
                        image_name=image.name,
                        about="verdict" if overrides_verdict else "shape",
                        status=tree.status,
                        imported=decision,
                    )
                )
            if not self.overwrite:
                self.counts.kept += 1
                return False, False
            self.counts.overwritten += 1
        elif verdict_differs or shape_differs:
            self.counts.updated += 1
        else:
            self.counts.unchanged += 1
        # Only views with `edited` set keep their shape in the next run, so a new verdict also applies the
        # shape.
        return verdict_differs, shape_differs or (verdict_differs and not is_truncated and not view.edited)

    def _save_changes(
        self,
        db: Session,
        image: Image,
        shape_updates: list[tuple[View, VocObject]],
        verdict_updates: list[tuple[View, _LabelVerdict]],
        drawn: bool,
    ) -> None:
        """Write shapes, corrections and verdicts. Exports may hold model outlines, so `drawn` is False."""
        crowns = [(annotation.box, _build_mask(view, annotation)) for view, annotation in shape_updates]
        correction_rows = []
        for (view, annotation), (box, mask), position_columns in zip(
            shape_updates, crowns, build_position_columns(image, crowns), strict=True
        ):
            correction_rows.append(
                build_box_columns(box)
                | {"mask": mask, "drawn": drawn and annotation.outline is not None, "added": view.id is None}
            )
            for column, value in (
                {"edited": True, "drawn_mask": mask} | build_box_columns(box) | position_columns
            ).items():
                setattr(view, column, value)
            db.add(view)
        db.flush()
        updated_view_ids = [view.id for view, _ in shape_updates]
        label_verdicts = {view.id: label_verdict for view, label_verdict in verdict_updates}
        tree_id_by_view = {view.id: view.tree_id for view, _ in (*shape_updates, *verdict_updates)}
        unassigned_view_ids = [view for view, tree in tree_id_by_view.items() if tree is None]
        tree_id_by_view.update(
            zip(
                unassigned_view_ids,
                lifecycle.create_trees(
                    db, image.survey_id, [[unassigned_view_id] for unassigned_view_id in unassigned_view_ids]
                ),
                strict=True,
            )
        )

        shared_columns = {"image_id": image.id, "account_id": self.account.id}
        if correction_rows:
            rows = [
                row | shared_columns | {"tree_id": tree_id_by_view[view]}
                for view, row in zip(updated_view_ids, correction_rows, strict=True)
            ]
            db.execute(insert(Correction).execution_options(render_nulls=True), rows)
        trees = {
            tree.id: tree
            for tree in db.scalars(select(Tree).join(Tree.views).where(View.image_id == image.id))
        }
        for view_id, (decision, stage) in label_verdicts.items():
            tree = trees[tree_id_by_view[view_id] or 0]
            verdict = Verdict(
                client_id=generate_import_verdict_id(),
                tree_id=tree.id,
                decision=decision,
                stage=stage,
                note=self.note,
                **shared_columns,
            )
            db.add(verdict)
            apply_verdict(tree, verdict)
        denormalization.refresh_trees(db, filter(None, tree_id_by_view.values()), keep_intersection=True)
        request_ranking(db, image.survey_id, Priority.BACKGROUND)
        if has_neighbours(db, image):
            request_linking(db, image.survey_id, [image.id])


def _get_label_verdict(annotation: VocObject, labeled_image: LabeledImage) -> _LabelVerdict:
    # In an export, `difficult` only means that the tile's edge truncates most of a decided tree.
    if annotation.difficult and labeled_image.origin is None:
        return _LabelVerdict(Decision.UNSURE)
    if annotation.label != DISEASED:
        return _LabelVerdict(Decision.REJECTED)
    return _LabelVerdict(Decision.CONFIRMED, Stage(annotation.stage) if annotation.stage else None)


def _match_labels_to_views(
    db: Session, image: Image, views: list[View], labeled_image: LabeledImage
) -> dict[int, View]:
    """Return the matching view for each label that has one, keyed by the label's index."""
    # A previously imported box still matches its tree, however far a reviewer has moved it since.
    corrections_query = (
        select(Correction, Tree.merged_into_id).join(Tree).where(Correction.image_id == image.id)
    )
    tree_ids_by_box = defaultdict(list)
    for correction, merged_into_id in db.execute(corrections_query.order_by(Correction.id)):
        tree_ids_by_box[correction.box].append(merged_into_id or correction.tree_id)
    views_by_tree_id = {view.tree_id: view for view in views if view.tree_id}
    matches = {
        index: views_by_tree_id.pop(tree_id)
        for index, annotation in enumerate(labeled_image.objects)
        if (
            tree_id := next(
                (
                    candidate_id
                    for candidate_id in tree_ids_by_box[annotation.box]
                    if candidate_id in views_by_tree_id
                ),
                None,
            )
        )
    }
    matched_views = set(matches.values())
    unmatched_views = [
        (view, box)
        for view in views
        if view not in matched_views and (box := _clip_box(view.box, labeled_image.window))
    ]
    unmatched_indices = [index for index in range(len(labeled_image.objects)) if index not in matches]
    pairs = match_boxes(
        [labeled_image.objects[index].box for index in unmatched_indices], [box for _, box in unmatched_views]
    )
    return matches | {
        unmatched_indices[label_index]: unmatched_views[view][0] for label_index, view in pairs.items()
    }


def _clip_box(box: Box, window: Window) -> Box | None:
    x0, y0, x1, y1 = np.clip(box, window[:2] * 2, window[2:] * 2).tolist()
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def _has_same_shape(view: View, annotation: VocObject, labeled_image: LabeledImage) -> bool:
    """Compare box and outline within pixel rounding. For a label with no outline, compare only the box."""
    if np.abs(np.subtract(view.box, annotation.box)).max() >= 1:
        return False
    if annotation.outline is None or view.mask is None:
        return annotation.outline is None
    outline = shapely.make_valid(shape(view.mask))
    difference, area_tolerance = outline ^ annotation.outline, outline.length / 2
    if difference.area > area_tolerance:
        # Where boxes overlap, a semantic mask does not determine which instance a pixel belongs to.
        other_boxes = shapely.box(
            *make_box_array([other.box for other in labeled_image.objects if other is not annotation]).T
        )
        difference -= shapely.union_all(other_boxes[shapely.intersects(other_boxes, difference.envelope)])
    return bool(difference.area <= area_tolerance)


def _build_mask(view: View, annotation: VocObject) -> Mask:
    """Return the label's outline, or else the view's existing mask clipped to the new box."""
    outline = annotation.outline
    if outline is None and view.mask:
        parts = shapely.get_parts(shapely.make_valid(shape(view.mask)) & shapely.box(*annotation.box))
        outline = shapely.union_all([part for part in parts if part.area > 0])
    return dict(mapping(outline)) if outline else None
