"""Creating, listing and changing work orders."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from wiltwatch_app.accounts.users import find_account
from wiltwatch_app.core.errors import ConflictError, InvalidInputError, make_not_found_error
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.bulk import build_in_clause, insert_rows
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.trees import IS_LIVE_TREE, NEEDS_FELLING, Tree, View
from wiltwatch_app.db.verdicts import Verdict
from wiltwatch_app.db.work_orders import OrderTask, WorkOrder, WorkOrderItem
from wiltwatch_app.fieldwork.work_orders import progress
from wiltwatch_app.fieldwork.work_orders.schemas import (
    MAX_ORDER_TREES,
    ItemState,
    WorkOrderChange,
    WorkOrderIn,
)
from wiltwatch_app.review.filters import TreeFilter
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees.field_records import CHECKABLE_STATUSES, is_fellable

_IS_ASSIGNABLE = IS_LIVE_TREE & Tree.status.in_(CHECKABLE_STATUSES) & NEEDS_FELLING


def list_crews(db: Session) -> Sequence[Account]:
    query = select(Account).where(Account.role == Role.CREW, ~Account.disabled)
    return db.scalars(query.order_by(Account.name)).all()


def get_crew(db: Session, name: str, include_disabled: bool = False) -> Account:
    account = find_account(db, name)
    if account is None or account.role is not Role.CREW or (account.disabled and not include_disabled):
        raise InvalidInputError(
            "crew_unknown", t"There is no crew named {name}. An admin can add an account with the crew role."
        )
    return account


def build_visibility_clauses(caller: Account) -> list[ColumnElement[bool]]:
    """Return WHERE clauses on `WorkOrder`: a crew sees its own open orders, and the office sees all."""
    if caller.role is not Role.CREW:
        return []
    return [WorkOrder.crew_id == caller.id, WorkOrder.closed_at.is_(None)]


def get_visible_order(db: Session, caller: Account, order_id: int) -> WorkOrder:
    if order := db.scalar(
        select(WorkOrder).where(WorkOrder.id == order_id, *build_visibility_clauses(caller))
    ):
        return order
    raise make_not_found_error("workorder", order_id)


def list_orders(
    db: Session, caller: Account, page: PageRequest, survey_id: int | None
) -> Sequence[WorkOrder]:
    """Return one page of the orders that `caller` may see, newest first."""
    query = select(WorkOrder).where(*build_visibility_clauses(caller))
    if survey_id:
        query = query.where(WorkOrder.survey_id == survey_id)
    return db.scalars(page.paginate_query(query, WorkOrder.id, descending=True)).all()


def create_work_order(db: Session, survey_id: int, order_in: WorkOrderIn, author: Account) -> WorkOrder:
    lock_survey(db, survey_id)
    crew = get_crew(db, order_in.crew)
    if order_in.filter is not None:
        trees = list_unassigned_trees(db, survey_id, order_in.filter)
    else:
        trees = _load_requested_trees(db, survey_id, order_in.tree_ids or [])
    if not trees:
        raise ConflictError("work_order_empty", t"No tree matches that needs a crew and has none yet.")
    if (tree_count := len(trees)) > MAX_ORDER_TREES:
        raise InvalidInputError(
            "work_order_too_large",
            t"{tree_count:,} trees match, and an order holds at most {MAX_ORDER_TREES:,}. Choose fewer.",
        )
    order = WorkOrder(
        survey_id=survey_id, crew=crew, account_id=author.id, due_on=order_in.due_on, note=order_in.note
    )
    db.add(order)
    add_items(db, order, trees)
    return order


def add_items(db: Session, order: WorkOrder, trees: Sequence[Tree], inspection_id: int | None = None) -> None:
    """Add `trees` to `order`, as rework if `inspection_id` is given. The survey must be locked."""
    db.flush()
    verdict_image_query = (
        select(Tree.id, View.image_id)
        .join(Verdict, Verdict.client_id == Tree.verdict_id)
        .join(View, (View.tree_id == Tree.id) & (View.image_id == Verdict.image_id))
        .where(build_in_clause(Tree.id, [tree.id for tree in trees]))
    )
    verdict_image_ids = dict(db.execute(verdict_image_query).all())
    shared_columns = {"work_order_id": order.id, "inspection_id": inspection_id, "created_at": get_utc_now()}
    rows = [
        shared_columns
        | {
            "tree_id": tree.id,
            "image_id": verdict_image_ids.get(tree.id, tree.image_id),
            "task": OrderTask.REWORK if inspection_id else _select_task(tree),
        }
        for tree in trees
    ]
    insert_rows(db, WorkOrderItem, rows)


def change_work_order(db: Session, order: WorkOrder, change: WorkOrderChange) -> None:
    """Apply the fields that are set in `change`. A closed order cannot be reopened."""
    lock_survey(db, order.survey_id)
    db.refresh(order)
    if change.closed:
        order.closed_at = order.closed_at or get_utc_now()
    elif order.closed_at and "closed" in change.model_fields_set:
        raise ConflictError("work_order_reopened", t"Order {order.id} is closed for good. Make a new one.")
    for name in change.model_fields_set - {"closed"}:
        setattr(order, name, getattr(change, name))


def list_unassigned_trees(db: Session, survey_id: int, tree_filter: TreeFilter) -> list[Tree]:
    """Return the trees matching `tree_filter` that need a visit and are pending in no order, by number.

    Without a status in `tree_filter`, these are the trees that may be felled.
    """
    query = select(Tree).where(*tree_filter.build_clauses(db, survey_id), _IS_ASSIGNABLE)
    orders_by_tree = load_pending_orders(db, survey_id)
    return [
        tree
        for tree in db.scalars(query.order_by(Tree.number))
        if tree.id not in orders_by_tree and (tree_filter.status or is_fellable(tree))
    ]


def load_pending_orders(db: Session, survey_id: int) -> dict[int, WorkOrder]:
    """Return the order in which each tree is pending, by tree id."""
    query = select(WorkOrder).where(WorkOrder.survey_id == survey_id, WorkOrder.closed_at.is_(None))
    return {
        entry.tree.id: order
        for order in db.scalars(query).all()
        for entry in progress.load_progress(db, order)
        if entry.state is ItemState.PENDING
    }


def _select_task(tree: Tree) -> OrderTask:
    return OrderTask.FELL if is_fellable(tree) else OrderTask.CHECK


def _load_requested_trees(db: Session, survey_id: int, tree_ids: Sequence[int]) -> list[Tree]:
    """Return the live trees for `tree_ids`. Raise an error for the first one that cannot be assigned."""
    query = (
        select(progress.ReferencedTree.id, Tree, _IS_ASSIGNABLE)
        .join(Tree, Tree.id == progress.CURRENT_TREE_ID)
        .where(build_in_clause(progress.ReferencedTree.id, tree_ids), Tree.survey_id == survey_id)
    )
    rows = db.execute(query.order_by(Tree.number)).all()
    if unknown_ids := set(tree_ids) - {requested_id for requested_id, _, _ in rows}:
        tree_id = min(unknown_ids)
        raise InvalidInputError("work_order_tree_unknown", t"This survey has no tree with the id {tree_id}.")
    orders_by_tree = load_pending_orders(db, survey_id)
    for _, tree, is_assignable in rows:
        if tree.status not in CHECKABLE_STATUSES:
            raise ConflictError(
                "work_order_tree_undecided",
                t"Tree {tree.number} is {tree.status}. An order takes only confirmed and unsure trees.",
            )
        if not is_assignable:
            raise ConflictError(
                "work_order_tree_finished",
                t"Tree {tree.number} is felled, gone or dying of another cause, so it needs no crew.",
            )
        if order := orders_by_tree.get(tree.id):
            raise ConflictError(
                "work_order_tree_assigned",
                t"Tree {tree.number} is already in order {order.id}, of {order.crew.name}. Close that first.",
            )
    return list(dict.fromkeys(tree for _, tree, _ in rows))
