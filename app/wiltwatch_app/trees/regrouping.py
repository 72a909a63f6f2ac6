"""Reconciliation of geometric groups with existing trees, preserving manual decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from wiltwatch_app.photogrammetry.scene import MAX_DAYS_APART

SECONDS_PER_DAY = 86400


class ViewState(NamedTuple):
    """The current state of a view."""

    view: int
    image: int
    day: float | None
    tree: int | None
    # The crown group computed by linking. None if the view is not linkable, or was created after linking
    # started.
    group: int | None
    # True if the view was reviewed, edited, merged or split manually, so it must stay in its tree.
    anchored: bool
    best: bool


@dataclass
class RegroupPlan:
    moves: dict[int, int] = field(default_factory=dict)  # view id to existing tree id
    new_trees: list[list[int]] = field(default_factory=list)  # view ids of each new tree
    successors: dict[int, int] = field(default_factory=dict)  # merged tree id to surviving tree id


def plan_regrouping(members: Sequence[ViewState], tree_numbers: Mapping[int, int]) -> RegroupPlan:
    """Plan the view moves, new trees and merges that make the trees match the groups of `members`.

    `tree_numbers` maps tree id to tree number. New trees are ordered by group.
    """
    fixed_by_tree: dict[int, list[ViewState]] = defaultdict(list)
    groups: dict[int, list[ViewState]] = defaultdict(list)
    anchored_trees: dict[int, set[int]] = defaultdict(set)
    for member in members:
        if member.tree is not None and (member.anchored or member.group is None):
            fixed_by_tree[member.tree].append(member)
            if member.group is not None:
                anchored_trees[member.group].add(member.tree)
        elif member.group is not None:
            groups[member.group].append(member)

    destination = _assign_to_anchored_trees(groups, anchored_trees, fixed_by_tree, tree_numbers)
    trees_by_view: dict[int, list[int]] = defaultdict(list)
    representatives = _select_representative_views(
        member for group in groups.values() for member in group if member.tree not in fixed_by_tree
    )
    for tree_id, representative in representatives.items():
        trees_by_view[representative.view].append(tree_id)

    plan = RegroupPlan()
    for _, group in sorted(groups.items()):
        unassigned = [member for member in group if member.view not in destination]
        if candidate_ids := [
            tree_id for member in unassigned for tree_id in trees_by_view.get(member.view, ())
        ]:
            destination.update(
                dict.fromkeys(
                    (member.view for member in unassigned), min(candidate_ids, key=tree_numbers.__getitem__)
                )
            )
        elif unassigned:
            plan.new_trees.append([member.view for member in unassigned])
    plan.moves = {m.view: destination[m.view] for m in members if destination.get(m.view, m.tree) != m.tree}
    plan.successors = {
        tree_id: destination[representative.view]
        for tree_id, representative in representatives.items()
        if destination[representative.view] != tree_id
    }
    return plan


def _assign_to_anchored_trees(
    groups: Mapping[int, list[ViewState]],
    anchored_trees: Mapping[int, set[int]],
    fixed_by_tree: dict[int, list[ViewState]],
    tree_numbers: Mapping[int, int],
) -> dict[int, int]:
    """Assign each group's unanchored views to a tree anchored in that group. Returns {view id: tree id}.

    Views that already belong to the tree take priority.
    """
    candidates = [
        (tree_id != member.tree, tree_numbers[tree_id], member.view, tree_id, member)
        for group, tree_ids in anchored_trees.items()
        for member in groups.get(group, ())
        for tree_id in tree_ids
    ]
    destination: dict[int, int] = {}
    for *_, tree_id, member in sorted(candidates):
        if member.view not in destination and can_share_tree([*fixed_by_tree[tree_id], member]):
            fixed_by_tree[tree_id].append(member)
            destination[member.view] = tree_id
    return destination


def _select_representative_views(members: Iterable[ViewState]) -> dict[int, ViewState]:
    """Return one view per tree from the group that has most of the tree's views, preferring its best view."""
    assigned = [(member.tree, member) for member in members if member.tree is not None]
    view_counts = Counter((tree_id, member.group) for tree_id, member in assigned)
    return dict(
        sorted(assigned, key=lambda item: (view_counts[item[0], item[1].group], item[1].best, -item[1].view))
    )


def can_share_tree(members: Sequence[ViewState]) -> bool:
    has_distinct_images = len({member.image for member in members}) == len(members)
    return has_distinct_images and is_within_day_limit(member.day for member in members)


def convert_to_epoch_days(taken_at: datetime | None) -> float | None:
    return taken_at.timestamp() / SECONDS_PER_DAY if taken_at else None


def is_within_day_limit(days: Iterable[float | None]) -> bool:
    """Return whether `days` span at most `MAX_DAYS_APART`. None (undated) is compatible with any day."""
    known_days = [day for day in days if day is not None]
    return not known_days or max(known_days) - min(known_days) <= MAX_DAYS_APART
