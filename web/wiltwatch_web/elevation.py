"""The page of the office's elevation models."""

from fastapi import APIRouter, Request, Response

from wiltwatch_app.api.dependencies import Db, Reviewer
from wiltwatch_app.core.settings import GB
from wiltwatch_app.jobs import office_elevation
from wiltwatch_web.rendering import render_page

router = APIRouter(prefix="/ui")


@router.get("/elevation-models")
def show_elevation_page(_reviewer: Reviewer, request: Request, db: Db) -> Response:
    return render_page(
        request,
        "elevation.html",
        models=office_elevation.list_models(db),
        max_file_gb=office_elevation.MAX_FILE_BYTES // GB,
    )
