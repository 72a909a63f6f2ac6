"""Pages for work orders, tree reports and acceptance."""

from fastapi import APIRouter, Request, Response

from wiltwatch_app.api.dependencies import Crew, Db, Reviewer, SurveyDep, WorkOrderDep
from wiltwatch_app.api.pagination import MAX_PAGE_SIZE
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.fieldwork.work_orders import progress, service
from wiltwatch_app.fieldwork.work_orders.schemas import ItemState, WorkOrderOut
from wiltwatch_web.rendering import render_page

router = APIRouter(prefix="/ui")

CREW_HOME_PATH = "/ui/work-orders"


@router.get("/work-orders")
def show_crew_orders(caller: Crew, request: Request, db: Db) -> Response:
    return render_page(request, "work_orders/crew_home.html", orders=_describe_orders(db, caller, None))


@router.get("/work-orders/{work_order_id}")
def show_work_order(
    caller: Crew, order: WorkOrderDep, request: Request, db: Db, state: ItemState | None = None
) -> Response:
    return render_page(
        request,
        "work_orders/order.html",
        survey=None if caller.role is Role.CREW else order.survey,
        data={"orderId": order.id},
        order=progress.describe_order(db, order),
        trees=[tree for tree in progress.list_order_trees(db, order) if state in (None, tree.state)],
        state=state,
    )


@router.get("/surveys/{survey_id}/work-orders")
def show_survey_orders(caller: Reviewer, survey: SurveyDep, request: Request, db: Db) -> Response:
    orders = _describe_orders(db, caller, survey.id)
    return render_page(request, "work_orders/survey.html", survey=survey, orders=orders)


@router.get("/surveys/{survey_id}/work-orders/new")
def show_order_form(survey: SurveyDep, request: Request, db: Db) -> Response:
    return render_page(request, "work_orders/new.html", survey=survey, crews=service.list_crews(db))


@router.get("/surveys/{survey_id}/acceptance")
def show_acceptance_page(survey: SurveyDep, request: Request) -> Response:
    return render_page(request, "work_orders/acceptance.html", survey=survey)


def _describe_orders(db: Db, caller: Account, survey_id: int | None) -> list[WorkOrderOut]:
    orders = service.list_orders(db, caller, PageRequest(MAX_PAGE_SIZE), survey_id)
    return [progress.describe_order(db, order) for order in orders]
