"""Applies a results file to a work order, or previews it, and reports the outcome of each row."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import InvalidInputError, WiltwatchError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import WorkOrder
from wiltwatch_app.fieldwork.packages.columns import find_value
from wiltwatch_app.fieldwork.results.dates import infer_date_orders
from wiltwatch_app.fieldwork.results.matching import Result, RowMatcher, make_other_order_error
from wiltwatch_app.fieldwork.results.parsing import CellParser
from wiltwatch_app.fieldwork.results.readers import read_result_file
from wiltwatch_app.fieldwork.results.recording import (
    find_existing_record_id,
    move_after_assignment,
    store_result,
)
from wiltwatch_app.fieldwork.results.rows import ResultFile, ResultRow
from wiltwatch_app.fieldwork.results.schemas import ResultOptions, ResultsOut, RowOutcome, RowStatus
from wiltwatch_app.fieldwork.work_orders.progress import list_order_trees
from wiltwatch_app.fieldwork.work_orders.schemas import ItemState, OrderTree
from wiltwatch_app.fieldwork.work_orders.service import get_visible_order
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees.propagation import list_covering_survey_ids
from wiltwatch_models.core.messages import Message

# A large file is stored in several transactions, so that it does not block reviewers. A retry is idempotent.
_TREES_PER_TRANSACTION = 50
_COMPATIBLE_FINDINGS = {"pine_wilt", "felled"}

PendingResult = tuple[Result, RowOutcome]


def import_results(
    context: AppContext, order_id: int, author: Account, path: Path, name: str, options: ResultOptions
) -> ResultsOut:
    """Record the usable rows of the file at `path`. A dry run does the same work, and rolls it back."""
    try:
        file = read_result_file(path, name)
        with context.database.open_read_session() as db:
            matcher = _build_matcher(db, get_visible_order(db, author, order_id), file, options)
        _reject_other_order(file, matcher)
    except WiltwatchError as error:
        raise type(error)("results_not_imported", t"{name} was not imported. {error}") from None

    outcomes, results_by_tree = [], defaultdict[int, list[PendingResult]](list)
    for row in file.rows:
        outcome, result = _match_row(row, matcher)
        outcomes.append(outcome)
        if result:
            results_by_tree[outcome.tree_id or 0].append((result, outcome))
    consistent_results = [results for results in results_by_tree.values() if _check_consistency(results)]
    for batch in batched(consistent_results, _TREES_PER_TRANSACTION, strict=False):
        with context.database.open_transaction() as db:
            order = get_visible_order(db, author, order_id)
            _store_batch(db, order, [item for results in batch for item in results], author)
            if options.dry_run:
                db.rollback()
    counts = Counter(outcome.status for outcome in outcomes)
    return ResultsOut(
        dry_run=options.dry_run,
        counts={status: counts[status] for status in RowStatus},
        unread_columns=file.unread_columns,
        rows=outcomes,
    )


def _build_matcher(db: Session, order: WorkOrder, file: ResultFile, options: ResultOptions) -> RowMatcher:
    trees_by_id = {tree.id: tree for tree in list_order_trees(db, order)}
    trees_by_number = {tree.number: tree for tree in trees_by_id.values()}
    merged_query = select(Tree.id, Tree.number, Tree.merged_into_id).where(
        Tree.survey_id == order.survey_id, Tree.merged_into_id.is_not(None)
    )
    for tree_id, number, successor_id in db.execute(merged_query):
        if successor := trees_by_id.get(successor_id or 0):
            trees_by_id[tree_id] = trees_by_number[number] = successor
    now = get_utc_now()
    today = now.astimezone(options.time_zone).date()
    date_texts = {row.cells.get("observed_at", "") for row in file.rows}
    date_orders = {options.date_order} if options.date_order else infer_date_orders(date_texts, today)
    parser = CellParser(file.decimal_separator, date_orders, today)
    return RowMatcher(order.id, trees_by_number, trees_by_id, parser, options.time_zone, now)


def _reject_other_order(file: ResultFile, matcher: RowMatcher) -> None:
    """Raise InvalidInputError if `file` names other orders and never this one.

    Its rows that name no order, such as new trees, then cannot be attributed to this order either.
    """
    references = (row.cells.get("work_order", "") for row in file.rows)
    order_ids = {int(reference) for reference in references if reference.isdecimal() and len(reference) < 20}
    if order_ids and matcher.order_id not in order_ids:
        raise make_other_order_error(min(order_ids), matcher.order_id)


def _match_row(row: ResultRow, matcher: RowMatcher) -> tuple[RowOutcome, Result | None]:
    outcome = RowOutcome(row=row.number, sheet=row.sheet, status=RowStatus.EMPTY, error=None)
    try:
        if tree := matcher.find_tree(row):
            outcome.tree_id, outcome.number, outcome.previous_state = tree.id, tree.number, tree.state
        if row.error:
            raise InvalidInputError(row.error)
        if not row.has_results:
            if tree and _has_edited_state(row, tree):
                _set_error(
                    outcome, Message("result_in_state", t"state is not read. Write the result in finding.")
                )
            return outcome, None
        result = matcher.build_result(row, tree)
    except InvalidInputError as error:
        if row.error or row.has_results:
            _set_error(outcome, row.error or error.message)
        return outcome, None
    outcome.finding, outcome.observed_at, outcome.evidence = (
        result.finding,
        result.observed_at,
        result.evidence,
    )
    return outcome, result


def _has_edited_state(row: ResultRow, tree: OrderTree) -> bool:
    """Return whether the crew apparently wrote its finding in the informational `state` column."""
    return tree.state is ItemState.PENDING and find_value("finding", row.cells.get("state", "")) is not None


def _check_consistency(results: Sequence[PendingResult]) -> bool:
    """Return whether one tree's `results` agree or are ordered by date. If not, mark each as an error."""
    findings = sorted({result.finding for result, _ in results})
    times = {result.observed_at for result, _ in results} - {None}
    if len(findings) == 1 or set(findings) == _COMPATIBLE_FINDINGS or len(times) == len(results):
        return True
    for _, outcome in results:
        _set_error(
            outcome,
            Message(
                "result_rows_conflict",
                t"The rows of this tree disagree ({findings}). Keep one, or date each.",
            ),
        )
    return False


def _store_batch(db: Session, order: WorkOrder, results: Sequence[PendingResult], author: Account) -> None:
    # All locks precede the duplicate checks, and are acquired in ascending order as in `add_field_record`.
    trees = [db.get(Tree, result.tree.id) for result, _ in results if result.tree]
    survey_ids = {survey_id for tree in trees if tree for survey_id in list_covering_survey_ids(db, tree)}
    for survey_id in sorted({order.survey_id, *survey_ids}):
        lock_survey(db, survey_id)
    # A check that found pine wilt is the precondition for felling an unsure tree.
    for result, outcome in sorted(results, key=lambda item: item[0].finding == "felled"):
        result = move_after_assignment(db, order, result)
        outcome.observed_at = result.observed_at
        try:
            if existing_id := find_existing_record_id(db, order, result):
                outcome.status, outcome.record_id = RowStatus.DUPLICATE, existing_id
                continue
            with db.begin_nested():
                store_result(db, order, result, author)
        except WiltwatchError as error:
            _set_error(outcome, error.message)
        else:
            outcome.status, outcome.record_id = RowStatus.RECORDED, result.record_id


def _set_error(outcome: RowOutcome, message: Message) -> None:
    outcome.status, outcome.error = RowStatus.ERROR, message
