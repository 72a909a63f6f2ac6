"""Merging of imported trees. Labels are per image, so a crown is imported as one tree per image."""

from collections import defaultdict
from uuid import uuid4

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.trees import Tree, TreeStatus, View, build_live_tree_clauses
from wiltwatch_app.trees import denormalization, lifecycle
from wiltwatch_app.trees.regrouping import ViewState, can_share_tree
from wiltwatch_app.trees.views import reassign_views

_ID_PREFIX = "import:"


def generate_import_verdict_id() -> str:
    return _ID_PREFIX + uuid4().hex


def is_import_verdict_id(verdict_id: str | None) -> bool:
    return verdict_id is not None and verdict_id.startswith(_ID_PREFIX)


def merge_imported_trees(db: Session, survey_id: int, members: list[ViewState]) -> list[ViewState]:
    """Merge each imported tree into a tree of the same status that linking grouped with the same crown.

    A tree with a later verdict, a split or a field record is not merged away. Returns `members` with updated
    tree ids.
    """
    live_clauses = build_live_tree_clauses(survey_id)
    unvisited_clauses = (
        Tree.ground_check.is_(None),
        Tree.follow_up.is_(None),
        Tree.field_note.is_(None),
        ~Tree.felled,
    )
    unmodified_clauses = (
        Tree.verdict_id.startswith(_ID_PREFIX),
        ~Tree.views.any(View.pinned),
        *unvisited_clauses,
    )
    mergeable_ids = set(db.scalars(select(Tree.id).where(*live_clauses, *unmodified_clauses)))
    if not mergeable_ids:
        return members
    decided_query = select(Tree.id, Tree.status).where(*live_clauses, Tree.status != TreeStatus.SUSPECTED)
    status_by_tree = dict(db.execute(decided_query).all())
    members_by_tree: dict[int, list[ViewState]] = defaultdict(list)
    trees_by_group_and_status: dict[tuple[int, TreeStatus], set[int]] = defaultdict(set)
    for member in members:
        if member.tree in status_by_tree and member.tree is not None:
            members_by_tree[member.tree].append(member)
            if member.anchored and member.group is not None:
                trees_by_group_and_status[member.group, status_by_tree[member.tree]].add(member.tree)

    successors: dict[int, int] = {}
    survivor_ids: set[int] = set()
    for _, tree_ids in sorted(trees_by_group_and_status.items()):
        survivor_id, *other_ids = sorted(tree_ids, key=lambda tree_id: (tree_id in mergeable_ids, tree_id))
        for tree_id in other_ids:
            is_mergeable = (
                tree_id in mergeable_ids
                and tree_id not in survivor_ids
                and not successors.keys() & {tree_id, survivor_id}
            )
            if is_mergeable and can_share_tree([*members_by_tree[survivor_id], *members_by_tree[tree_id]]):
                members_by_tree[survivor_id] += members_by_tree.pop(tree_id)
                successors[tree_id] = survivor_id
                survivor_ids.add(survivor_id)
    updated_members = [
        view_state._replace(tree=successors.get(view_state.tree or 0, view_state.tree))
        for view_state in members
    ]
    reassign_views(
        db, {new.view: new.tree for old, new in zip(members, updated_members, strict=True) if new != old}
    )
    lifecycle.mark_trees_merged(db, successors)
    denormalization.refresh_trees(db, survivor_ids)
    return updated_members
