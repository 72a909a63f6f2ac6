"""Paginated lists of the trees of a survey or an image."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.trees import Tree, View, build_live_tree_clauses
from wiltwatch_app.review.filters import TreeFilter
from wiltwatch_app.review.schemas import TreeCard, TreeOut, load_tree_cards
from wiltwatch_models.core.detection import Box


def list_trees(db: Session, survey_id: int, tree_filter: TreeFilter, page: PageRequest) -> list[TreeOut]:
    """Return one page of the trees that match `tree_filter`, ordered by number."""
    query = select(Tree).where(*tree_filter.build_clauses(db, survey_id))
    return [TreeOut.model_validate(tree) for tree in db.scalars(page.paginate_query(query, Tree.number))]


def list_tree_cards(
    db: Session, survey_id: int, tree_filter: TreeFilter, page: PageRequest
) -> list[TreeCard]:
    """Return the same page as `list_trees`, with each tree's views."""
    query = select(Tree.id).where(*tree_filter.build_clauses(db, survey_id))
    return load_tree_cards(db, db.scalars(page.paginate_query(query, Tree.number)).all())


def list_image_trees(db: Session, image: Image, region: Box, page: PageRequest) -> list[TreeCard]:
    """Return one page of the trees whose box in `image` intersects `region`, ordered by id."""
    x0, y0, x1, y1 = region
    query = (
        select(Tree.id)
        .join(View, View.tree_id == Tree.id)
        .where(View.image_id == image.id, View.x1 > x0, View.x0 < x1, View.y1 > y0, View.y0 < y1)
        .where(*build_live_tree_clauses(image.survey_id))
        .distinct()
    )
    return load_tree_cards(db, db.scalars(page.paginate_query(query, Tree.id)).all(), image.id)
