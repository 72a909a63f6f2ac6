"""The label import page."""

from fastapi import APIRouter, Request, Response

from wiltwatch_app.api.dependencies import Db, Reviewer
from wiltwatch_app.surveys import list_real_survey_names
from wiltwatch_web.rendering import render_page

router = APIRouter(prefix="/ui")


@router.get("/import")
def show_import_page(_reviewer: Reviewer, request: Request, db: Db) -> Response:
    return render_page(request, "import.html", survey_names=list_real_survey_names(db))
