"""Preconditions for retraining, and suggested test-split locations to check for model comparison."""

from pydantic import BaseModel, Field
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.corrections import CheckedArea
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.trees import IS_LIVE_TREE, Tree, TreeStatus, View
from wiltwatch_app.labels.splits import Split, get_split_for_position, get_split_for_unlocated
from wiltwatch_app.tasks import monitor
from wiltwatch_models.core.extras import TORCH_REQUIRED_MESSAGE
from wiltwatch_models.core.messages import Message, join_messages

MIN_TRAINING_TREES = 10
MAX_SUGGESTED_LOCATIONS = 5


class PlaceToCheck(BaseModel):
    survey: str
    image_id: int
    tree_id: int
    tree_number: int


class Readiness(BaseModel):
    training_trees: int = Field(description="Confirmed trees on ground that is for training.")
    held_out_trees: int = Field(description="Confirmed trees on ground that is never trained on.")
    more_needed: int
    needs_torch: bool = Field(description="True when workers are running and none of them has torch.")
    places_to_check: list[PlaceToCheck] = Field(description="Trees on unchecked test ground, one an image.")


def assess_readiness(db: Session) -> Readiness:
    is_confirmed = Tree.status == TreeStatus.CONFIRMED
    area = CheckedArea
    overlaps_view = (area.x0 < View.x1, area.x1 > View.x0, area.y0 < View.y1, area.y1 > View.y0)
    is_checked = exists().where(View.id == Tree.best_view_id, area.image_id == View.image_id, *overlaps_view)
    trees = db.execute(
        select(Tree.id, Tree.number, Tree.status, Tree.lon, Tree.lat, Tree.image_id)
        .add_columns(Image.sha256, Image.split, Survey.name, is_checked.label("checked"))
        .join(Image, Image.id == Tree.image_id)
        .join(Survey, Survey.id == Tree.survey_id)
        .where(~Survey.sample, IS_LIVE_TREE, Tree.status != TreeStatus.REJECTED)
        .order_by(is_confirmed.desc(), Tree.id.desc())
    )
    training_count = held_out_count = 0
    locations_by_image_id: dict[int, PlaceToCheck] = {}
    for tree in trees:
        split = (
            get_split_for_unlocated(tree.sha256, tree.split)
            if tree.lon is None
            else get_split_for_position(tree.lon, tree.lat)
        )
        if tree.status is TreeStatus.CONFIRMED:
            training_count += split is Split.TRAIN
            held_out_count += split is not Split.TRAIN
        if split is Split.TEST and not tree.checked and len(locations_by_image_id) < MAX_SUGGESTED_LOCATIONS:
            locations_by_image_id[tree.image_id] = PlaceToCheck(
                survey=tree.name, image_id=tree.image_id, tree_id=tree.id, tree_number=tree.number
            )
    return Readiness(
        training_trees=training_count,
        held_out_trees=held_out_count,
        more_needed=max(MIN_TRAINING_TREES - training_count, 0),
        needs_torch=monitor.is_training_unavailable(db),
        places_to_check=list(locations_by_image_id.values()),
    )


def check_readiness(readiness: Readiness) -> None:
    if missing_count := readiness.more_needed:
        missing_trees = (
            Message("training_one_more_tree", t"1 more tree")
            if missing_count == 1
            else Message("training_more_trees", t"{missing_count} more trees")
        )
        notes = [Message("training_sample_excluded", t"The generated sample does not count.")]
        if readiness.held_out_trees:
            notes.insert(
                0,
                Message(
                    "training_held_out_trees",
                    t"Another {readiness.held_out_trees:,} stand on held-out ground, so review other places.",
                ),
            )
        note = join_messages(notes)
        raise ConflictError(
            "training_too_few_trees",
            t"Confirm {missing_trees}: retraining needs {MIN_TRAINING_TREES}, and has "
            t"{readiness.training_trees}. {note}",
        )
    if readiness.needs_torch:
        raise ConflictError("training_no_worker", t"No running worker can train. {TORCH_REQUIRED_MESSAGE}")
