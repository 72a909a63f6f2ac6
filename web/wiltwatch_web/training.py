"""The admin's page for retraining, comparing and activating models."""

from fastapi import APIRouter, Request, Response

from wiltwatch_app.api.dependencies import Admin
from wiltwatch_app.api.trainings import DEFAULT_TRAINING_MINUTES, MAX_TRAINING_MINUTES
from wiltwatch_web.rendering import render_page

router = APIRouter(prefix="/ui")


@router.get("/models")
def show_models_page(_admin: Admin, request: Request) -> Response:
    return render_page(
        request, "models.html", usual_minutes=DEFAULT_TRAINING_MINUTES, most_minutes=MAX_TRAINING_MINUTES
    )
