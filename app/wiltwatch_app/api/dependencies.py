"""FastAPI dependencies: the transaction, the caller with a required role, and the row for a path id."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated

from fastapi import Depends, Path, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.security import HTTPBearer
from pydantic import Field
from sqlalchemy.orm import Session

from wiltwatch_app.api.authentication import SAFE_METHODS
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ForbiddenError, make_not_found_error
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Job, Survey
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import WorkOrder
from wiltwatch_app.fieldwork.work_orders.service import get_visible_order

PathId = Annotated[int, Path(ge=1, le=MAX_ID)]
Id = Annotated[int, Field(ge=1, le=MAX_ID)]


async def _get_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


ContextDep = Annotated[AppContext, Depends(_get_context)]


async def _open_request_session(request: Request, context: ContextDep) -> AsyncIterator[Session]:
    # A request switches threads between its dependencies and its route. If other requests occupied every
    # thread while waiting for its lock or its connection, it would deadlock, so they wait on a semaphore
    # without a thread.
    if request.method in SAFE_METHODS:
        async with (
            request.app.state.readers,
            contextmanager_in_threadpool(context.database.open_read_session()) as db,
        ):
            yield db
    else:
        async with (
            request.app.state.writers,
            contextmanager_in_threadpool(context.database.open_transaction()) as db,
        ):
            yield db


# Read-only for GET. Otherwise a transaction that commits before the response is sent. It is closed before a
# response body streams.
Db = Annotated[Session, Depends(_open_request_session, scope="function")]


async def run_in_transaction[Result](request: Request, operation: Callable[[Session], Result]) -> Result:
    """Run `operation` in one transaction, for an async route that must not hold `Db` during an upload."""

    def run_operation() -> Result:
        with request.app.state.context.database.open_transaction() as db:
            return operation(db)

    async with request.app.state.writers:
        return await run_in_threadpool(run_operation)


# `AuthenticationMiddleware` has already verified the key. This only declares the scheme in the OpenAPI
# document.
_bearer = HTTPBearer(auto_error=False, scheme_name="key", description="From `wiltwatch keys create`.")


async def _get_caller(request: Request, _key: Annotated[object, Depends(_bearer)]) -> Account:
    account: Account = request.state.account
    return account


# A caller of any role.
SignedIn = Annotated[Account, Depends(_get_caller)]


class RequireRole:
    def __init__(self, role: Role) -> None:
        self.role = role

    async def __call__(self, account: SignedIn) -> Account:
        if not account.role.has_permissions_of(self.role):
            raise ForbiddenError(
                "role_required", t"This needs the {self.role} role, and {account.name} is a {account.role}."
            )
        return account


# The caller, detached from any session. Declare it as a route's first parameter, so that it is resolved
# first.
Station = Annotated[Account, Depends(RequireRole(Role.STATION))]
Crew = Annotated[Account, Depends(RequireRole(Role.CREW))]
Reviewer = Annotated[Account, Depends(RequireRole(Role.REVIEWER))]
Admin = Annotated[Account, Depends(RequireRole(Role.ADMIN))]


def _get_survey(_caller: Reviewer, survey_id: PathId, db: Db) -> Survey:
    return get_row(db, Survey, survey_id)


def _get_tree(_caller: Reviewer, tree_id: PathId, db: Db) -> Tree:
    return get_row(db, Tree, tree_id)


def _get_image(_caller: Reviewer, image_id: PathId, db: Db) -> Image:
    return get_row(db, Image, image_id)


def _get_job(caller: Station, job_id: PathId, db: Db) -> Job:
    job = get_row(db, Job, job_id)
    if caller.role == Role.STATION and job.account_id != caller.id:
        raise make_not_found_error("job", job_id)
    return job


def _get_work_order(caller: Crew, work_order_id: PathId, db: Db) -> WorkOrder:
    return get_visible_order(db, caller, work_order_id)


# These require the reviewer role, except that a station can access its own jobs, and a crew its open orders.
SurveyDep = Annotated[Survey, Depends(_get_survey)]
TreeDep = Annotated[Tree, Depends(_get_tree)]
ImageDep = Annotated[Image, Depends(_get_image)]
JobDep = Annotated[Job, Depends(_get_job)]
WorkOrderDep = Annotated[WorkOrder, Depends(_get_work_order)]
