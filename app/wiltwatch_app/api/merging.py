"""Merging and splitting trees."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from wiltwatch_app.api.dependencies import Db, Id, TreeDep
from wiltwatch_app.trees import merging

router = APIRouter(tags=["review"])

MAX_VIEWS = 1000


class MergeIn(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tree_id: Id = Field(description="The other record of the same crown.")


class SplitIn(BaseModel):
    model_config = ConfigDict(extra="forbid")

    view_ids: list[Id] = Field(min_length=1, max_length=MAX_VIEWS, description="Views of another crown.")


class TreeName(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    number: int


class SplitOut(BaseModel):
    kept: TreeName
    new: TreeName


@router.post("/trees/{tree_id}/merge")
def merge_trees(tree: TreeDep, body: MergeIn, db: Db) -> TreeName:
    """Answers with the tree that goes on: the more decided one, or else the lower number."""
    return TreeName.model_validate(merging.merge_trees(db, tree, body.tree_id))


@router.post("/trees/{tree_id}/split")
def split_tree(tree: TreeDep, body: SplitIn, db: Db) -> SplitOut:
    """Each record stays with the view that it was made on. `new` is a formerly merged tree, or a new one."""
    original_tree, new_tree = merging.split_tree(db, tree.id, body.view_ids)
    return SplitOut(kept=TreeName.model_validate(original_tree), new=TreeName.model_validate(new_tree))
