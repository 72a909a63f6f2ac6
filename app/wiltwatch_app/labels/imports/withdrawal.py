"""Taking back what an earlier import of the same labels recorded. The caller must hold the survey lock."""

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.corrections import CheckedArea, Correction
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.images import Detection, Image
from wiltwatch_app.db.trees import Tree, TreeStatus, View
from wiltwatch_app.db.verdicts import Decision, Verdict
from wiltwatch_app.labels.imports.importer import MAX_DISAGREEMENTS_LISTED, Disagreement, LabelImporter
from wiltwatch_app.labels.imports.readers import LabeledImage
from wiltwatch_app.trees import denormalization, lifecycle
from wiltwatch_app.trees.imported_trees import generate_import_verdict_id, is_import_verdict_id
from wiltwatch_app.trees.lookup import find_view, get_successor, load_lineage_ids
from wiltwatch_app.trees.state import apply_verdict
from wiltwatch_app.trees.views import build_box_columns, build_view_columns
from wiltwatch_models.core.source import Window


def withdraw_checked_area(db: Session, image: Image, window: Window) -> None:
    """Delete the checked area `window` if an import created it."""
    db.execute(delete(CheckedArea).filter_by(image_id=image.id, imported=True, **build_box_columns(window)))


def withdraw_labels(db: Session, importer: LabelImporter, image: Image, labeled_image: LabeledImage) -> None:
    """Undo the import of each of `labeled_image.withdrawn_boxes`.

    A tree that a person has since worked on is a disagreement, and is changed only with `overwrite`.
    """
    if not labeled_image.withdrawn_boxes:
        return
    counts = importer.counts
    for tree, view in _list_imported_views(db, image, labeled_image):
        has_field_record = db.scalar(
            select(exists().where(FieldRecord.tree_id.in_(load_lineage_ids(db, tree))))
        )
        is_reviewed = (
            not is_import_verdict_id(tree.verdict_id) or view.box not in labeled_image.withdrawn_boxes
        )
        if is_reviewed or has_field_record or view.pinned:
            if len(counts.disagreements) < MAX_DISAGREEMENTS_LISTED:
                counts.disagreements.append(
                    Disagreement(
                        tree_id=tree.id,
                        number=tree.number,
                        image_name=image.name,
                        about="verdict",
                        status=tree.status,
                        imported=Decision.CLEARED,
                    )
                )
            if not importer.overwrite:
                counts.kept += 1
                continue
            counts.overwritten += 1
        else:
            counts.withdrawn += 1
        _withdraw_view(db, importer, image, tree, view, keep_view=bool(has_field_record))


def _list_imported_views(db: Session, image: Image, labeled_image: LabeledImage) -> list[tuple[Tree, View]]:
    """Return each decided tree that an import gave one of the withdrawn boxes, and its view in `image`."""
    verdict_rows = db.execute(select(Verdict.tree_id, Verdict.client_id).where(Verdict.image_id == image.id))
    imported_tree_ids = {tree_id for tree_id, client_id in verdict_rows if is_import_verdict_id(client_id)}
    corrections = db.scalars(
        select(Correction).where(Correction.image_id == image.id).order_by(Correction.id)
    )
    trees = dict.fromkeys(
        get_successor(db, db.get_one(Tree, correction.tree_id))
        for correction in corrections.all()
        if correction.tree_id in imported_tree_ids and correction.box in labeled_image.withdrawn_boxes
    )
    return [
        (tree, view)
        for tree in trees
        if tree.status != TreeStatus.SUSPECTED and (view := find_view(db, tree, image.id)) and view.edited
    ]


def _withdraw_view(
    db: Session, importer: LabelImporter, image: Image, tree: Tree, view: View, *, keep_view: bool
) -> None:
    """Return `view` to the model's detection or, if there is none and unless `keep_view`, delete it."""
    other_views = db.scalars(select(View).where(View.tree_id == tree.id, View.id != view.id)).all()
    # A label in another image may still support the verdict.
    if not any(other_view.edited for other_view in other_views):
        verdict = Verdict(
            client_id=generate_import_verdict_id(),
            tree_id=tree.id,
            image_id=image.id,
            account_id=importer.account.id,
            decision=Decision.CLEARED,
            note=importer.note,
        )
        db.add(verdict)
        apply_verdict(tree, verdict)
    if view.detection_id:
        [columns] = build_view_columns(image, [db.get_one(Detection, view.detection_id)])
        for column, value in (columns | {"edited": False, "drawn_mask": None}).items():
            setattr(view, column, value)
    elif not keep_view:
        db.delete(view)
        db.flush()
        if not other_views:
            lifecycle.supersede_trees(db, {tree.id: None})
    denormalization.refresh_trees(db, [tree.id])
