"""Routes for work orders, their imagery, and the trees that crews report."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, Field

from wiltwatch_app.api.dependencies import ContextDep, Crew, Db, PathId, Reviewer, SurveyDep, WorkOrderDep
from wiltwatch_app.api.images import (
    NOT_MODIFIED_RESPONSES,
    JpegResponse,
    TileIndex,
    WebPResponse,
    Zoom,
    get_map_tile,
)
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.api.query_parameters import ExactFilter
from wiltwatch_app.db.work_orders import ReportStatus
from wiltwatch_app.fieldwork.work_orders import imagery, progress, service, tree_reports
from wiltwatch_app.fieldwork.work_orders.schemas import OrderTree, WorkOrderChange, WorkOrderIn, WorkOrderOut
from wiltwatch_app.fieldwork.work_orders.tree_reports import ReportDecision, TreeReportIn, TreeReportOut
from wiltwatch_app.tiles.map_tiles import Tile
from wiltwatch_app.trees.field_records import RecordId

router = APIRouter(tags=["work orders"])


class UnassignedTree(BaseModel, from_attributes=True):
    id: int
    number: int
    lon: float | None
    lat: float | None


class OrderTiles(BaseModel):
    tiles: list[tuple[int, int, int]] = Field(description="z, x and y of each.")


@router.post("/surveys/{survey_id}/work-orders", status_code=201)
def create_work_order(caller: Reviewer, survey: SurveyDep, body: WorkOrderIn, db: Db) -> WorkOrderOut:
    """A tree can be pending in one order at a time."""
    return progress.describe_order(db, service.create_work_order(db, survey.id, body, caller))


@router.get("/surveys/{survey_id}/work-orders")
def list_survey_work_orders(
    caller: Reviewer, survey: SurveyDep, paging: Paging, db: Db
) -> Page[WorkOrderOut]:
    """Newest first."""
    orders = [
        progress.describe_order(db, order) for order in service.list_orders(db, caller, paging, survey.id)
    ]
    return paging.build_page(orders, lambda order: order.id)


@router.get("/surveys/{survey_id}/unassigned-trees")
def list_unassigned_trees(
    survey: SurveyDep, tree_filter: Annotated[ExactFilter, Query()], db: Db
) -> Page[UnassignedTree]:
    """All the trees that an order with this filter would get."""
    trees = service.list_unassigned_trees(db, survey.id, tree_filter)
    return Page(items=[UnassignedTree.model_validate(tree) for tree in trees], next=None)


@router.get("/work-orders")
def list_work_orders(caller: Crew, paging: Paging, db: Db) -> Page[WorkOrderOut]:
    """Newest first. A crew gets its own open orders."""
    orders = [progress.describe_order(db, order) for order in service.list_orders(db, caller, paging, None)]
    return paging.build_page(orders, lambda order: order.id)


@router.get("/work-orders/{work_order_id}")
def get_work_order(order: WorkOrderDep, db: Db) -> WorkOrderOut:
    return progress.describe_order(db, order)


@router.patch("/work-orders/{work_order_id}")
def change_work_order(_caller: Reviewer, order: WorkOrderDep, body: WorkOrderChange, db: Db) -> WorkOrderOut:
    """Changes only the fields that are sent."""
    service.change_work_order(db, order, body)
    return progress.describe_order(db, order)


@router.get("/work-orders/{work_order_id}/trees")
def list_order_trees(order: WorkOrderDep, db: Db) -> Page[OrderTree]:
    """All of them, in the order of their numbers."""
    return Page(items=progress.list_order_trees(db, order), next=None)


@router.get("/work-orders/{work_order_id}/trees/{tree_id}/crop", response_class=JpegResponse)
def get_crown_picture(order: WorkOrderDep, tree_id: PathId, db: Db, context: ContextDep) -> Response:
    """The crown is in the centre."""
    return JpegResponse(imagery.get_crown_picture(context, imagery.get_order_view(db, order, tree_id)))


@router.get("/work-orders/{work_order_id}/tiles")
def list_order_tiles(order: WorkOrderDep, db: Db) -> OrderTiles:
    """The map tiles around the order's trees."""
    return OrderTiles(tiles=list(imagery.list_order_tiles(db, order)))


@router.get(
    "/work-orders/{work_order_id}/tiles/{z}/{x}/{y}",
    response_class=WebPResponse,
    responses=NOT_MODIFIED_RESPONSES,
)
def get_order_tile(
    order: WorkOrderDep,
    db: Db,
    context: ContextDep,
    z: Zoom,
    x: TileIndex,
    y: TileIndex,
    if_none_match: Annotated[str | None, Header()] = None,
) -> Response:
    """One of the order's map tiles, as XYZ in Web Mercator."""
    imagery.require_order_tile(db, order, Tile(z, x, y))
    return get_map_tile(order.survey, db, context, z, x, y, if_none_match)


@router.post("/work-orders/{work_order_id}/tree-reports", status_code=201)
def add_tree_report(caller: Crew, work_order_id: PathId, body: TreeReportIn, db: Db) -> TreeReportOut:
    """A tree that is in no order. It counts nowhere until the office accepts it."""
    order = tree_reports.get_reporting_order(db, caller, work_order_id)
    return TreeReportOut.model_validate(tree_reports.add_tree_report(db, order, body, caller))


@router.get("/work-orders/{work_order_id}/tree-reports")
def list_order_tree_reports(order: WorkOrderDep, db: Db) -> Page[TreeReportOut]:
    """All of them, oldest first."""
    reports = tree_reports.list_order_reports(db, order)
    return Page(items=[TreeReportOut.model_validate(report) for report in reports], next=None)


@router.get("/surveys/{survey_id}/tree-reports")
def list_survey_tree_reports(
    survey: SurveyDep, db: Db, status: ReportStatus | None = None
) -> Page[TreeReportOut]:
    """All of them, oldest first."""
    reports = tree_reports.list_survey_reports(db, survey.id, status)
    return Page(items=[TreeReportOut.model_validate(report) for report in reports], next=None)


@router.post("/tree-reports/{report_id}/decision")
def decide_tree_report(caller: Reviewer, report_id: RecordId, body: ReportDecision, db: Db) -> TreeReportOut:
    """Accepting confirms the tree, and adds it to the report's order if that is open."""
    report = tree_reports.get_tree_report(db, caller, report_id)
    tree_reports.decide_tree_report(db, report, body, caller)
    return TreeReportOut.model_validate(report)
