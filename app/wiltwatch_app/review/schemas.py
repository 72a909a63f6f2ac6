"""API representations of trees: a list row, and a card with the views needed for review."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AliasPath, BaseModel, ConfigDict, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session, defer

from wiltwatch_app.db.corrections import Correction
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, TreeState, TreeStatus, View
from wiltwatch_app.db.verdicts import Reason, Stage
from wiltwatch_app.tiles.crops import compute_crop_window
from wiltwatch_models.core.detection import Box

# The name of the account that created a record.
AuthorName = Annotated[str, Field(validation_alias=AliasPath("account", "name"))]


class TreeOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    survey_id: int
    number: int = Field(description="Short, unique in its survey, and never changed.")
    status: TreeStatus
    verdict_id: str | None = Field(description="The verdict in force.")
    reason: Reason | None
    stage: Stage | None = Field(description="The reviewer's.")
    predicted_stage: Stage | None = Field(description="The model's, in the view with the highest score.")
    score: float | None = Field(description="Null for a tree added by hand.")
    lon: float | None
    lat: float | None
    accuracy_m: float | None
    position_source: str | None
    crown_area_m2: float | None = Field(description="Null where the resolution is unknown.")
    image_id: int | None = Field(description="The image that shows it best.")
    view_count: int
    detected_image_count: int = Field(description="The images in which the model found it.")
    covering_image_count: int | None = Field(
        description="The searched images that cover its position, found or not. Null until they are counted."
    )
    surfaced: bool = Field(description="Below the model's threshold, but like the survey's confirmed trees.")
    ground_check: str | None
    felled: bool
    follow_up: str | None = Field(description="`standing` or `gone`, as last seen by a person.")
    state: TreeState
    merged_into_id: int | None


class ViewOut(BaseModel):
    """One tree in one image, in that image's pixels."""

    id: int
    image_id: int
    image_name: str
    gsd_m: float
    gsd_assumed: bool
    box: Box
    mask: dict[str, Any] | None
    surroundings: tuple[int, int, int, int] = Field(description="A square to ask the image's `crop` for.")
    edited: bool = Field(description="Whether the box and outline are a person's.")
    correction_id: int | None = Field(description="The correction in force.")


class TreeCard(TreeOut):
    views: list[ViewOut] = Field(description="The best first.")


def load_tree_cards(db: Session, tree_ids: Sequence[int], image_id: int | None = None) -> list[TreeCard]:
    """Return the cards of `tree_ids` in order. With `image_id`, each has only its view in that image."""
    db.flush()
    execution_options = {"populate_existing": True}
    query = select(View, Image).options(defer(Image.footprint))
    query = query.join(Image, Image.id == View.image_id)
    query = query.where(View.tree_id.in_(tree_ids)).order_by(View.id)
    if image_id:
        query = query.where(View.image_id == image_id)
    views_by_tree, edge_view_ids = defaultdict(list), set()
    rows = db.execute(query, execution_options=execution_options).all()
    correction_ids = _load_correction_ids(
        db, [view.tree_id for view, _ in rows if view.edited and view.tree_id]
    )
    for view, image in rows:
        views_by_tree[view.tree_id].append(
            view_out := _build_view_out(view, image, correction_ids.get((view.tree_id, view.image_id)))
        )
        x0, y0, x1, y1 = view_out.surroundings
        if min(x0, y0, image.width - x1, image.height - y1) < 0:
            edge_view_ids.add(view.id)
    trees = db.scalars(select(Tree).where(Tree.id.in_(tree_ids)), execution_options=execution_options)
    cards_by_id = {tree.id: _build_card(tree, views_by_tree[tree.id], edge_view_ids) for tree in trees}
    return [cards_by_id[tree_id] for tree_id in tree_ids]


def load_tree_card(db: Session, tree: Tree) -> TreeCard:
    return load_tree_cards(db, [tree.id])[0]


def _build_card(tree: Tree, views: list[ViewOut], edge_view_ids: set[int]) -> TreeCard:
    views.sort(key=lambda view: view.id != tree.best_view_id)
    if tree.status == TreeStatus.SUSPECTED:
        # A crown is compared with its neighbours, so views whose surroundings are inside the image come
        # first.
        views.sort(key=lambda view: (not view.edited, view.id in edge_view_ids))
    return TreeCard(**dict(TreeOut.model_validate(tree)), views=views)


def _load_correction_ids(db: Session, tree_ids: Sequence[int]) -> dict[tuple[int | None, int], int]:
    """Return the id of the latest correction for each (tree id, image id) of `tree_ids`."""
    if not tree_ids:
        return {}
    query = (
        select(func.coalesce(Tree.merged_into_id, Tree.id), Correction.image_id, Correction.id)
        .join(Tree, Tree.id == Correction.tree_id)
        .where(Tree.id.in_(tree_ids) | Tree.merged_into_id.in_(tree_ids))
    )
    rows = db.execute(query.order_by(Correction.id))
    return {(tree_id, image_id): correction_id for tree_id, image_id, correction_id in rows}


def _build_view_out(view: View, image: Image, correction_id: int | None) -> ViewOut:
    return ViewOut(
        id=view.id,
        image_id=view.image_id,
        image_name=image.name,
        gsd_m=image.effective_gsd_m,
        gsd_assumed=image.known_gsd_m is None,
        box=view.box,
        mask=view.mask,
        surroundings=compute_crop_window(view.box, image.effective_gsd_m),
        edited=view.edited,
        correction_id=correction_id,
    )
